from .descent.one_step import one_step as one_step
from .descent.online import online as online
from .descent.training import training as training
from .fits.erm import erm as erm
from .fits.hebb import hebb as hebb
from .inference.amp import amp as amp
from .quadratic.kernel_ridge import kernel_ridge as kernel_ridge
from .quadratic.least_squares import least_squares as least_squares
