"""10,000 steps of sign retrieval, where compression of the history has no proof.

Compares the theory with itself at twice the particles and twice the moving sums, and with
simulations at growing d. It takes about an hour of one core, so `make bench` leaves it out.
"""

import itertools
import sys
import warnings
from unittest import mock

import numpy as np
from quenched.results.training import label_training
from quenched.theory.dynamics.layout import moving_sums

import quenched as qn
from quenched.numerics.precision import float64
from quenched.results.dataset import record_of
from quenched.tasks.training import check_training
from quenched.theory.dynamics import scramble
from quenched.theory.dynamics.estimate import Estimate

PROBLEM = qn.Problem(qn.data.Teacher(qn.links.absolute), qn.losses.intensity, spherical=True)
OPTIMIZERS = qn.optim.GD(0.01), qn.optim.PersistentSGD(0.01, 0.5, 1)
STEPS, SHOWN = 10_000, [100, 1000, 3000, 10_000]


@float64
def at_effort(optimizer, start, particles, poles, scrambles, steps=STEPS):
    request = check_training(PROBLEM, optimizer, steps, 1, False)
    process = scramble.Process(request, 2.0, *start.resolve(PROBLEM), np.ones((1, 1)), True)
    estimate = Estimate(process, process.layout(particles, poles), seed=1)
    estimate.extend(scrambles)
    return label_training(request, estimate.curves())


def show(name, result, theory=None):
    picked = result.sel(step=SHOWN)
    cells = [
        f"{m:.4f} ± {e:.4f}" for m, e in zip(picked.m.values, picked.m_stderr.values, strict=True)
    ]
    if theory is not None:
        cells.append(f"{float(abs(qn.compare(theory, picked).m).max()):.1f}")
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def first_tenth(optimizer, start, particles, poles):
    """With the long run's time scales, but cheap enough for the noise to be averaged away."""
    with mock.patch.object(scramble, "moving_sums", lambda _, *sums: moving_sums(STEPS, *sums)):
        for sizes in ((particles, poles, 200), (2 * particles, 2 * poles, 64)):
            end = at_effort(optimizer, start, *sizes, steps=STEPS // 10).isel(step=-1)
            print(f"{sizes}: m = {end.m:.4f} ± {end.m_stderr:.4f} at step {STEPS // 10}")


def main():
    warnings.simplefilter("always")
    cases = list(itertools.product(OPTIMIZERS, (0.5, 0.65)))
    for optimizer, overlap in [cases[int(k)] for k in sys.argv[1:]] or cases:
        start = qn.Init(overlap=overlap)
        print(f"{optimizer}, overlap {overlap}: m at steps {SHOWN}; largest gap in standard errors")
        theory = qn.theory.training(PROBLEM, optimizer, 2, STEPS, start, tolerance=0.02)
        (effort,) = record_of(theory)["details"]["effort"]
        show(f"theory {effort}", theory)
        # Under noisy batches it takes more scrambles to tell a shift from one call's own noise.
        noiseless = isinstance(optimizer, qn.optim.GD)
        for factor, scrambles in [(2, 6)] if noiseless else [(1, 24), (2, 16)]:
            sizes = factor * effort["particles"], factor * effort["poles"], scrambles
            show(f"particles, sums, scrambles {sizes}", at_effort(optimizer, start, *sizes), theory)
        if not noiseless and overlap == 0.5:
            first_tenth(optimizer, start, effort["particles"], effort["poles"])
        # Stopping changes no digit shown: these seeds have recovered, or come to rest for good.
        stops = {"stop_below": 1e-9}
        if noiseless:
            stops["stop_gradient_below"] = 1e-5
        for d, seeds in ((250, 32), (1000, 16), (2000, 8)):
            arguments = PROBLEM, optimizer, 2, STEPS, start
            runs = qn.simulate.training(*arguments, d=d, seeds=seeds, **stops)
            show(f"d = {d}, {seeds} seeds", runs, theory)


if __name__ == "__main__":
    main()
