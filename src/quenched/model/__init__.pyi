from . import data as data
from . import kernels as kernels
from . import links as links
from . import losses as losses
from . import networks as networks
from . import noise as noise
from . import optim as optim
from . import priors as priors
