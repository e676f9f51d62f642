"""10,000 steps of sign retrieval, where compression of the history has no proof.

Compares the theory with simulations at growing d, which takes too long for `make bench`.
"""

import itertools
import sys
import warnings

import quenched as qn
from quenched.results.dataset import record_of

PROBLEM = qn.Problem(qn.data.Teacher(qn.links.absolute), qn.losses.intensity, spherical=True)
OPTIMIZERS = qn.optim.GD(0.01), qn.optim.PersistentSGD(0.01, 0.5, 1)
STEPS, SHOWN = 10_000, [100, 1000, 3000, 10_000]


def show(name, result, theory=None):
    picked = result.sel(step=SHOWN)
    cells = [
        f"{m:.4f} ± {e:.4f}" for m, e in zip(picked.m.values, picked.m_stderr.values, strict=True)
    ]
    if theory is not None:
        cells.append(f"{float(abs(qn.compare(theory, picked).m).max()):.1f}")
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main():
    warnings.simplefilter("always")
    cases = list(itertools.product(OPTIMIZERS, (0.5, 0.65)))
    for optimizer, overlap in [cases[int(k)] for k in sys.argv[1:]] or cases:
        arguments = PROBLEM, optimizer, 2, STEPS, qn.Init(overlap=overlap)
        print(f"{optimizer}, overlap {overlap}: m at steps {SHOWN}; largest gap in standard errors")
        theory = qn.theory.training(*arguments, tolerance=0.02)
        show(f"theory {record_of(theory)['details']['effort']}", theory)
        # Stopping changes no digit shown: these seeds have recovered, or come to rest for good.
        stops = {"stop_below": 1e-9}
        if isinstance(optimizer, qn.optim.GD):
            stops["stop_gradient_below"] = 1e-5
        for d, seeds in ((250, 32), (1000, 16), (2000, 8)):
            runs = qn.simulate.training(*arguments, d=d, seeds=seeds, **stops)
            show(f"d = {d}, {seeds} seeds", runs, theory)


if __name__ == "__main__":
    main()
