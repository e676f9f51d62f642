"""Where learning changes in kind: values of α = n/d, with `inf` for none, and the largest rate."""

from typing import Any

from quenched.model.source import Data
from quenched.numerics.precision import float64
from quenched.tasks.kernel_task import check_task
from quenched.tasks.least_squares import check_method
from quenched.tasks.spectra import Population
from quenched.tasks.stability import stable_rate
from quenched.theory.inference.solver import Stage
from quenched.theory.inference.solvers import (
    algorithmic_threshold,
    information_threshold,
    solver_of,
    weak_threshold,
)
from quenched.theory.statics.separability import separability

__all__ = [
    "algorithmic",
    "hierarchy",
    "information",
    "learning_rate",
    "separability",
    "weak_recovery",
]


@float64
def weak_recovery(data: Data) -> float:
    r"""The α above which message passing beats a random guess in some direction.

    It is 0 if E[z | y] is not zero. Otherwise 1/α is the top eigenvalue of $M \mapsto E[G M G]$,
    where $G(y) = E[z z^T - I \mid y]$; for one direction, $\alpha = 1/E[G^2]$.

    Parameters
    ----------
    data
        Any model that `theory.bayes` takes.

    Returns
    -------
    float
        n/d, or `inf` if no finite one is enough.

    Examples
    --------
    >>> round(qn.thresholds.weak_recovery(qn.data.Teacher(qn.links.absolute)), 4)
    0.5
    """
    return weak_threshold(data, "thresholds.weak_recovery")


@float64
def hierarchy(data: Data) -> list[Stage]:
    """The subspaces of the teacher's directions, in the order in which they are learnt.

    Each has a `threshold`, a `basis` of orthonormal rows, and a `kind`: "trivial" if it is learnt
    as soon as those before it are, "easy" if from a finite α, and "hard" if at no finite α.
    """
    return list(solver_of(data, "thresholds.hierarchy").stages())


@float64
def information(data: Data) -> float:
    """The α above which the Bayes-optimal estimator recovers the teacher exactly.

    With noise that forbids this, it is where the estimator jumps to its best branch.
    """
    return information_threshold(data, "thresholds.information")


@float64
def algorithmic(data: Data) -> float:
    """The α above which message passing, started from nothing, reaches that same branch."""
    return algorithmic_threshold(data, "thresholds.algorithmic")


@float64
def learning_rate(
    kernel: Any, batch_size: int = 1, n: int | None = None, momentum: float = 0.0
) -> float:
    """The largest constant rate η at which the mean error of `theory.least_squares` stays finite.

    For fresh batches of B samples, eigenvalues s and no momentum, it solves
    Σ ηs/(2B − (B + 1)·ηs) = 1. For full batches it is 2(1 + momentum) over the top eigenvalue of
    XᵀX/n.

    Parameters
    ----------
    kernel, batch_size, n, momentum
        As in `theory.least_squares`.

    Returns
    -------
    float
        Exact for fresh batches. With `n` it is that of a typical training set, whose own top
        eigenvalue scatters by up to √(2/n) of itself.

    Examples
    --------
    >>> round(qn.thresholds.learning_rate([k**-1.5 for k in range(1, 2001)]), 3)
    0.526
    """
    method = check_method(kernel, batch_size, n, momentum)
    return stable_rate(Population.of(check_task(kernel, [0.0], method.n or 1, 0, 0)), method)
