from . import hermite as hermite
from . import thresholds as thresholds
