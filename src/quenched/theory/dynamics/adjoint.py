"""The whole response of one unit, by reverse sweeps over recorded curvatures of the loss.

It needs a slope without jumps, and costs the cube of the number of steps. A change x of the weights
obeys one linear equation for each update t, with the sphere's rescaling z and the momentum μ:

    z(t) x(t+1) − (1 + μ z(t−1)) x(t) + μ x(t−1) + rate(t) Σ G(t,k) x(k) = source(t)

G(t,k) is αΔ times the mean over particles of v(k), where v(t) is the curvature D(t) and
v(k) = −Δ D(k) Σ R(j,k) v(j) over k < j ≤ t. R is the response to a force.
"""

import itertools

import numpy as np
from numpy.typing import NDArray

from quenched.support.checks import Floats
from quenched.theory.dynamics.scramble import Process

_PANEL = 16
_PARTICLES_AT_ONCE = 512
_MULTIPLICATIONS = 2e10


def responses(
    process: Process, curvatures: NDArray[np.float32], norms: Floats, first: int
) -> tuple[Floats, Floats]:
    """The responses to a kick and to a force in each update from step `first` on.

    `curvatures` is (scramble, step, particle), with the mean over all particles last, and `norms`
    (scramble, step) holds the sphere's rescalings. Both start at step `first`. Each response is
    (scramble, step, update), with one more step than there are updates.
    """
    training, problem = process.training, process.training.problem
    rate, momentum = training.plan.rate[first:], training.optimizer.momentum
    variance, scrambles, updates = problem.data.input_variance, len(curvatures), len(rate)
    affordable = 6 * _MULTIPLICATIONS / scrambles / max(updates, 1) ** 3
    width = 2 ** int(np.log2(np.clip(affordable, 32, _PARTICLES_AT_ONCE)))
    stiffness = problem.ridge + process.alpha * variance * curvatures[:, :updates, -1].astype(float)
    damping = 1 + momentum * np.roll(norms, 1, axis=1)[:, :updates]

    green = np.zeros((scrambles, updates, updates + 1))
    for start in range(0, updates, _PARTICLES_AT_ONCE // width):
        rows = np.arange(start, min(start + _PARTICLES_AT_ONCE // width, updates))
        equations, own = np.zeros((scrambles, len(rows), len(rows) + 2)), rows - start
        equations[:, own, own] = momentum
        equations[:, own, own + 1] = rate[rows] * stiffness[:, rows] - damping[:, rows]
        equations[:, own, own + 2] = norms[:, rows]
        # Each row takes other particles, so that their noise averages out over time.
        offset = start * width % (curvatures.shape[2] - 1)
        chosen = curvatures[:, : rows[-1] + 1, offset : offset + len(rows) * width]
        _sweep(green, equations, chosen, variance * rate, process.alpha)

    # A kick moves the weights and not their velocity, so momentum must not carry it on.
    kick = green.copy()
    kick[:, :-1] -= momentum * green[:, 1:]
    green *= rate[:, None]
    return kick.mT, green.mT


def _sweep(
    green: Floats, equations: Floats, curvatures: NDArray[np.float32], gain: Floats, alpha: float
) -> None:
    """Extend `green`, which is x as (scramble, source, step), through a few more updates.

    Their sweeps run side by side, from the latest source back, since each source needs G only at
    later ones. `equations` holds their coefficients from x(start − 1) on, and `gain` is Δ·rate.
    """
    scrambles, stop, particles = curvatures.shape
    count = equations.shape[1]
    start, width = stop - count, particles // count
    to_memory = (alpha / width * gain[start:stop]).astype(np.float32)
    ones = np.ones(width, np.float32)
    # For each k: the v of every row's particles, and then rate·G of every row.
    table = np.zeros((scrambles, stop, particles + count), np.float32)
    for row in range(count):
        columns = slice(row * width, (row + 1) * width)
        table[:, start + row, columns] = curvatures[:, start + row, columns]

    for high, low in itertools.pairwise([stop, *range(start, 0, -_PANEL), 0]):
        edge = min(high, start + 1)
        known = green[:, low:high, : start + 1].astype(np.float32)
        far = known[:, :, edge:] @ table[:, edge : start + 1]
        sources = -green[:, low:high, [start - 1, start]] @ equations[:, :, :2].mT
        for k in reversed(range(low, high)):
            if k >= start:
                sources[:, k - low, k - start] += 1
                inverse = np.linalg.inv(equations[:, :, 2:]).mT
            sums = known[:, k - low, None, k + 1 : edge] @ table[:, k + 1 : edge]
            sums += far[:, k - low, None]
            new = (sources[:, k - low, None] - sums[..., particles:]) @ inverse
            green[:, k, None, start + 1 : stop + 1] = new
            if count > 1:
                sums += new[..., :-1].astype(np.float32) @ table[:, start + 1 :]
            adjoint = sums[:, 0, :particles] * curvatures[:, k]
            adjoint *= np.float32(-gain[k])
            table[:, k, :particles] += adjoint
            table[:, k, particles:] = adjoint.reshape(scrambles, count, width) @ ones * to_memory
            if k > start:
                equations[:, :, k - start + 1] += table[:, k, particles:]
