"""How often GD, SGD and persistent SGD recover the teacher in sign retrieval.

The setting is that of section 2.4 of Mignacco's thesis. At 20 seeds it takes over an hour of
one core, so `make bench` leaves it out: `python -m benchmarks.recovery_rates [SEEDS [OPTIMIZER]]`.
"""

import sys

from scipy.stats import binomtest

import quenched as qn

problem = qn.Problem(qn.data.Teacher(qn.links.absolute), qn.losses.intensity, spherical=True)
optimizers = [
    qn.optim.PersistentSGD(0.01, batch_fraction=0.5, persistence=1),
    qn.optim.SGD(0.01, batch_fraction=0.5),
    qn.optim.GD(0.01),
]
seeds = int(sys.argv[1]) if len(sys.argv) > 1 else 20
for optimizer in optimizers:
    if sys.argv[2:] and type(optimizer).__name__ not in sys.argv[2:]:
        continue
    # Without noise, a run that has come to rest in a local minimum never leaves it.
    at_rest = 1e-5 if isinstance(optimizer, qn.optim.GD) else None
    runs = qn.simulate.training(
        problem,
        optimizer,
        alpha=3,
        steps=100_000,
        init=qn.Init(overlap=0.2),
        d=1000,
        seeds=seeds,
        per_seed=True,
        stop_below=1e-7,
        stop_gradient_below=at_rest,
    )
    recovered = int((runs.train_loss.isel(step=-1) < 1e-7).sum())
    low, high = binomtest(recovered, seeds).proportion_ci(0.95)
    print(f"{optimizer}: {recovered} of {seeds}, 95% interval {low:.2f} to {high:.2f}", flush=True)
