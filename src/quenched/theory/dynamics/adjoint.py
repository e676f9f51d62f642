"""The whole response of one unit, by reverse sweeps over recorded curvatures of the loss.

It needs a slope without jumps, and costs the cube of the number of steps.
"""

import numpy as np
from numpy.typing import NDArray

from quenched.support.checks import Floats
from quenched.theory.dynamics.scramble import Process

_PANEL = 16
_MULTIPLICATIONS = 6e10


def responses(
    process: Process, curvatures: NDArray[np.float32], norms: Floats, first: int
) -> tuple[Floats, Floats]:
    """The responses to a kick and to a force in each update from step `first` on.

    `curvatures` is (scramble, step, particle), with the mean over all particles last, and `norms`
    (scramble, step) holds the sphere's rescalings. Both start at step `first`. Each response is
    (scramble, step, update), with one more step than there are updates.
    """
    training = process.training
    variance, ridge = training.problem.data.input_variance, training.problem.ridge
    scrambles, updates = len(curvatures), training.steps - first
    recorded = curvatures.shape[2] - 1
    affordable = 6 * _MULTIPLICATIONS / scrambles / max(updates, 1) ** 3
    width = int(min(recorded, 2 ** np.floor(np.log2(max(affordable, 32)))))

    # The kick and the force obey one linear recursion, so they are carried side by side.
    response = np.zeros((scrambles, updates + 1, updates, 2))
    velocity = np.zeros((scrambles, updates, 2))
    feedback = np.zeros((scrambles, updates, updates), np.float32)
    for t in range(updates):
        feedback[:, :t, t] = -variance * response[:, t, :t, 1]
        # Each row takes other particles, so that their noise averages out over time.
        start = t * width % recorded
        memory = _sweep(
            np.ascontiguousarray(curvatures[:, : t + 1, start : start + width]), feedback
        )
        memory[:, t] = curvatures[:, t, -1]
        memory *= process.alpha * variance
        memory[:, t] += ridge
        past = response[:, : t + 1, : t + 1].reshape(scrambles, t + 1, -1)
        gradient = (memory[:, None] @ past).reshape(scrambles, t + 1, 2)
        gradient[:, t, 1] -= 1
        velocity *= training.optimizer.momentum
        velocity[:, : t + 1] -= training.plan.rate[first + t] * gradient
        response[:, t + 1] = response[:, t] + velocity
        response[:, t + 1, t, 0] += 1
        response[:, t + 1] /= norms[:, t, None, None]
    return response[..., 0], response[..., 1]


def _sweep(curvatures: NDArray[np.float32], feedback: NDArray[np.float32]) -> Floats:
    """The mean over particles of ∂g(last step)/∂(noise in the field at each step)."""
    end = curvatures.shape[1]
    adjoint = curvatures.copy()
    for high in range(end - 1, 0, -_PANEL):
        low = max(high - _PANEL, 0)
        far = feedback[:, low:high, high:end] @ adjoint[:, high:]
        for k in range(high - 1, low - 1, -1):
            near = feedback[:, k, None, k + 1 : high] @ adjoint[:, k + 1 : high]
            adjoint[:, k] *= far[:, k - low] + near[:, 0]
    return np.asarray(adjoint.mean(axis=2), float)
