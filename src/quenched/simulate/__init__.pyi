from .descent import training as training
from .fits import erm as erm
from .kernels import kernel_ridge as kernel_ridge
from .large_step import one_step as one_step
from .message_passing import amp as amp
from .one_pass import online as online
from .plug_in import hebb as hebb
