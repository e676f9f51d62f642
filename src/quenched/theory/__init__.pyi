from .dynamics.training import training as training
from .features.one_step import one_step as one_step
from .features.online import online as online
from .inference.amp import amp as amp
from .inference.bayes import bayes as bayes
from .statics.erm import erm as erm
from .statics.hebb import hebb as hebb
from .statics.kernels import kernel_ridge as kernel_ridge
