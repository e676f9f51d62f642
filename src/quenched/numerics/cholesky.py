"""Large positive definite systems."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import linalg

from quenched.support.checks import Floats
from quenched.support.interruptions import interruptibly
from quenched.support.threads import one_blas_thread

_LARGEST_UNINTERRUPTED = 2500


def cholesky_solver(matrix: np.ndarray) -> Callable[[Floats], Floats]:
    """From a vector to matrix⁻¹·vector, in the matrix's precision, or else `LinAlgError`.

    Only the lower triangle is read.
    """
    # SciPy's factorisation is the quicker, but it holds Python's lock, so Ctrl-C would wait.
    if len(matrix) > _LARGEST_UNINTERRUPTED:
        lower = np.asfortranarray(interruptibly(np.linalg.cholesky, matrix))
    else:
        with one_blas_thread():
            lower = linalg.cho_factor(matrix, lower=True, check_finite=False)[0]
    # For one vector this takes a third of the time of `cho_solve`.
    solve = partial(linalg.get_blas_funcs("trsv", (lower,)), lower, lower=True)
    return lambda vector: solve(solve(vector), trans=1).astype(float)
