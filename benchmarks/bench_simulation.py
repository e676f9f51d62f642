"""The training simulator, beside the float32 NumPy loop that a researcher would write."""

import time

import numpy as np
from scipy.special import expit

import quenched as qn
from benchmarks.baselines import plain_simulation
from benchmarks.timing import report

PROBLEM, START = qn.Problem(qn.data.TwoClusters(0.5), qn.losses.logistic), qn.Init(0.01)


def plain_single_samples(rate, steps, rng, d):
    """m, q, the training loss and the training error, with one fresh sample a step."""
    teacher, w = rng.standard_normal((2, d), np.float32)
    centre, curves = teacher / d, []
    w *= 0.1
    for _ in range(steps + 1):
        label = 1 if rng.random() < 0.5 else -1
        x = rng.standard_normal(d, np.float32) * (0.5 / d) ** 0.5 + label * centre
        margin = label * (x @ w)
        curves.append((w @ centre, w @ w / d, np.logaddexp(0, -margin), margin < 0))
        w += rate * label * expit(-margin) * x
    return np.transpose(curves)


def wall_and_cpu_seconds(*functions, rounds=5):
    """(function, round, clock). They take turns, so that a drift in speed affects all alike."""
    clocks = []
    for function in functions * (rounds + 1):
        function()
        clocks.append((time.perf_counter(), time.process_time()))
    # The first round pays for compilation.
    return np.diff(clocks, axis=0)[len(functions) - 1 :].reshape(rounds, -1, 2).swapaxes(0, 1)


def compare(name, plain, optimizer, alpha, steps, d, seeds):
    theirs, ours = wall_and_cpu_seconds(
        lambda: [plain() for _ in range(seeds)],
        lambda: qn.simulate.training(PROBLEM, optimizer, alpha, steps, START, d=d, seeds=seeds),
    )
    wall, cpu = np.median(ours / theirs, axis=0)
    report(f"{name}: plain NumPy", np.median(theirs[:, 0]), "s")
    report("  simulate.training, with test metrics", wall, "x", at_most=1)
    report("  the same in CPU time", cpu, "x")


def main():
    rng, sgd = np.random.default_rng(0), qn.optim.SGD(0.2, 0.3)
    for d, steps, seeds in ((1000, 100, 8), (200, 4000, 2)):
        compare(
            f"SGD, d = {d}, {steps:,} steps, {seeds} seeds",
            lambda d=d, steps=steps: plain_simulation(2, 0.5, 0.2, 0.3, 0.01, steps, rng, d),
            *(sgd, 2, steps, d, seeds),
        )
    compare(
        "one fresh sample a step, d = 2000, 4,000 steps, 2 seeds",
        lambda: plain_single_samples(0.5, 4000, rng, 2000),
        *(qn.optim.FreshBatches(0.5), 1 / 2000, 4000, 2000, 2),
    )


if __name__ == "__main__":
    main()
