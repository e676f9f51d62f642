"""Small dense matrices."""

import numpy as np

from quenched.support.checks import Floats


def square_root(covariance: Floats) -> Floats:
    """The symmetric root of each matrix of a stack. Negative eigenvalues count as zero."""
    variances, axes = np.linalg.eigh(covariance)
    return np.asarray(axes * np.sqrt(np.maximum(variances, 0))[..., None, :] @ axes.mT)
