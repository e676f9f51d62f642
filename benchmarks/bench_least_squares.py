"""Least-squares SGD: the theory and its twin beside plain NumPy loops, and tuned schedules."""

import time

import numpy as np

import quenched as qn
from benchmarks.timing import fresh_process, report

RATE, NOISE = 0.2, 0.01
LONG_RUN = """
import numpy as np, quenched as qn
k = np.arange(1.0, 10**6 + 1)
qn.theory.least_squares(k**-1.5, k**-2.0, 0.2, np.geomspace(1, 1e9, 100), noise_variance=0.01)
"""


def laws(modes):
    ranks = np.arange(1.0, modes + 1)
    return ranks**-1.5, ranks**-2.0


def cosine(step):
    return RATE * (1 + np.cos(np.pi * step / 10**5)) / 2


def seconds(*functions, repeats=3):
    """The least processor time of each, taken in turns so that a busy machine slows all alike."""
    times = np.empty((repeats, len(functions)))
    for repeat, index in np.ndindex(times.shape):
        start = time.process_time()
        functions[index]()
        times[repeat, index] = time.process_time() - start
    return times.min(axis=0)


def plain_recursion(eigenvalues, powers, rates):
    """Each mode's error under fresh batches of one, with no momentum."""
    errors, curve, squares = powers, [powers.sum() + NOISE], eigenvalues**2
    for rate in rates:
        errors = (
            errors - 2 * rate * eigenvalues * errors + rate**2 * squares * (2 * errors + curve[-1])
        )
        curve.append(errors.sum() + NOISE)
    return np.array(curve)


def by_transform(eigenvalues, powers, steps):
    """The same at a constant rate, by inverting its generating function along a hyperbola."""
    decays, kicks = 2 * RATE * eigenvalues * (1 - RATE * eigenvalues), (RATE * eigenvalues) ** 2
    angles = 1j * 0.09 * (np.arange(12) + 0.5) - 1.17
    curve = []
    for step in steps:
        points = 54 / step * (1 + np.sin(angles))
        slopes = 54 / step * 1j * np.cos(angles)
        values = []
        for shift in np.expm1(points):
            inverse = 1 / (shift + decays)
            values.append((powers @ inverse + NOISE / shift) / (1 - kicks @ inverse))
        curve.append((0.09 / np.pi * np.exp((step + 1) * points) * slopes @ values).imag)
    return np.array(curve)


def plain_sgd(eigenvalues, powers, steps, batch, n, seeds):
    roots, truth = np.sqrt(eigenvalues), np.sqrt(powers / eigenvalues)
    for rng in map(np.random.default_rng, range(seeds)):

        def draw(count, rng=rng):
            rows = rng.standard_normal((count, len(roots))) * roots
            return rows, rows @ truth + NOISE**0.5 * rng.standard_normal(count)

        weights, stored, curve = np.zeros_like(truth), n and draw(n), []
        for step in range(steps):
            if n:
                chosen = rng.integers(n, size=batch)
                rows, labels = stored[0][chosen], stored[1][chosen]
            else:
                rows, labels = draw(batch)
            weights -= RATE / batch * (rows @ weights - labels) @ rows
            if not (step + 1) % 100:
                curve.append(eigenvalues @ (weights - truth) ** 2)
                curve.append(n and np.mean((stored[0] @ weights - stored[1]) ** 2))


def theory():
    def solve(modes, rate, steps, **options):
        return qn.theory.least_squares(*modes, rate, steps, noise_variance=NOISE, **options)

    small, large, steps = laws(2000), laws(10**6), np.geomspace(1, 1e9, 100)
    for name, rate in (("cosine", cosine), ("constant", RATE)):
        rates = (cosine(np.arange(10**5)) if callable(rate) else np.full(10**5, rate)).tolist()
        exact = plain_recursion(*small, rates)
        ours, loop = seconds(
            lambda r=rate: solve(small, r, 10**5), lambda r=rates: plain_recursion(*small, r)
        )
        report(f"1e5 steps on 2,000 modes, {name} rate, every step reported", ours, "s")
        report("  the plain loop", loop, "s")
        report("  speed-up", loop / ours, "x", at_least=10)
        error = abs(solve(small, rate, 10**5).test_mse / exact - 1).max()
        report("  largest relative error", float(error))

    (ours,) = seconds(lambda: solve(large, RATE, steps))
    report("1e9 steps on 1e6 modes, 100 reported", ours, "s")
    report("  over the plain loop's 1e5 steps on 2,000 modes", ours / loop, "x", at_most=1)
    curve = solve(large, RATE, steps)
    early, late = curve.isel(step=slice(24)), curve.isel(step=slice(27, None, 12))
    exact = plain_recursion(*large, [RATE] * int(early.step[-1]))[early.step]
    exact = np.append(exact, by_transform(*large, late.step.values))
    error = abs(np.append(early.test_mse, late.test_mse) / exact - 1).max()
    report("  largest relative error, against sums over every mode", error, at_most=1e-3)
    report("  peak memory of a fresh process", fresh_process(LONG_RUN)[1] / 1e9, "GB", at_most=1)
    for name, options in (
        ("momentum 0.5", {"momentum": 0.5}),
        ("1e5 reused samples", {"n": 10**5}),
    ):
        report(f"  with {name}", *seconds(lambda o=options: solve(large, RATE, steps, **o)), "s")


def twin():
    modes = laws(1000)
    for batch, n, steps in ((1, None, 2000), (64, None, 100), (1, 1000, 4000), (64, 1000, 500)):
        arguments = (*modes, RATE, range(0, steps + 1, 100), batch, n)
        ours, loop = seconds(
            lambda a=arguments: qn.simulate.least_squares(*a, noise_variance=NOISE),
            lambda a=(steps, batch, n): plain_sgd(*modes, *a, seeds=8),
        )
        name = f"simulation over plain SGD: d = 1,000, 8 seeds, batches of {batch}, n = {n}"
        report(name, ours / loop, "x", at_most=1)


def schedules():
    start = qn.Init(variance=0.01)
    clusters = qn.Problem(qn.data.TwoClusters(variance=0.5), qn.losses.logistic)
    readme = clusters, qn.optim.SGD(0.2, 0.3), 2, 100, start
    (unit,) = seconds(lambda: qn.theory.training(*readme))
    report("the README's curve", unit, "s")

    problem = qn.Problem(qn.data.Teacher(qn.links.sign), qn.losses.logistic, ridge=0.05)
    run = {"problem": problem, "alpha": 3, "steps": 100, "init": start}
    given = {"optimizer": qn.optim.SGD(0.5, 0.1), **run}
    constant, found = qn.tune_schedule(qn.theory.training, knots=1, **given), []
    (ours,) = seconds(
        lambda: found.append(qn.tune_schedule(qn.theory.training, **given)), repeats=1
    )
    report("tune_schedule, multi-pass logistic SGD, over that curve", ours / unit, "x", at_most=100)
    for name, result in (("best constant rate", constant), ("tuned schedule", found[0])):
        rates = result.learning_rate.values
        sgd = qn.optim.SGD(lambda step, rates=rates: rates[step], 0.1)
        runs = qn.simulate.training(optimizer=sgd, d=1000, seeds=32, **run)
        for method, curve in (("theory", result), ("simulation", runs)):
            report(f"  test error with the {name}, {method}", float(curve.test_error[-1]))
            report("    its standard error", float(curve.test_error_stderr[-1]))


if __name__ == "__main__":
    theory()
    twin()
    schedules()
