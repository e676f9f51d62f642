from .dynamics.curves import training as training
from .features.large_step import one_step as one_step
from .features.saad_solla import online as online
from .inference.optimal import bayes as bayes
from .inference.state_evolution import amp as amp
from .statics.curves import erm as erm
from .statics.kernels import kernel_ridge as kernel_ridge
from .statics.plug_in import hebb as hebb
