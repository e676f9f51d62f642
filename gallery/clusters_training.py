"""Thesis figures 2.2.3 to 2.2.7: the test error during training on Gaussian clusters."""

import numpy as np
from common import claim, panels, save, size

import quenched as qn

GD, SGD, PersistentSGD = qn.optim.GD, qn.optim.SGD, qn.optim.PersistentSGD

STEPS, SEEDS = size(100, 500), size(4, 20)
axes = iter(panels(3, 3))


def two(ridge=0.0):
    return qn.Problem(qn.data.TwoClusters(0.5), qn.losses.logistic, ridge=ridge)


def three(ridge=0.0, variance=0.05):
    door = qn.networks.Door(0.7)
    return qn.Problem(qn.data.ThreeClusters(variance), qn.losses.logistic, door, ridge=ridge)


def panel(title, alpha, cases):
    """Each case is a problem, an optimiser, a starting variance and a dimension."""
    results, labels, theories = [], [], {}
    for label, (problem, optimizer, variance, d) in cases.items():
        # Three clusters are learnt only thanks to the overlap that a finite start has by chance.
        chance = np.sqrt(2 * variance / np.pi / d) * isinstance(problem.data, qn.data.ThreeClusters)
        arguments = problem, optimizer, alpha, STEPS
        theory = qn.theory.training(
            *arguments, qn.Init(variance, chance), tolerance=size(1e-2, 1e-3)
        )
        runs = qn.simulate.training(*arguments, qn.Init(variance), d=d, seeds=SEEDS)
        results, labels, theories[label] = [*results, theory, runs], [*labels, label, label], theory
    ax = qn.plot(*results, quantities="test_error", labels=labels, ax=next(axes))
    ax.set(title=title, ylim=(0.1, 0.17) if chance == 0 else (0, 0.55))
    return {label: float(theory.test_error[-1]) for label, theory in theories.items()}, theories


def listed(errors):
    return "; ".join(f"{label}: {error:.3f}" for label, error in errors.items())


fractions, ridges, variances = (0.1, 0.3, 0.9), (0, 0.1, 1), (0.01, 0.1, 1)
_, sgd = panel(
    "2.2.3 SGD", 2, {f"b = {b}": (two(), SGD(0.2, b), 0.01, 500) for b in (0.01, 0.1, 0.3, 1)}
)
best = min(float(theory.test_error.min()) for theory in sgd.values())
bayes = float(qn.theory.bayes(two().data, 2).test_error)
claim("2.2.3: no curve goes below the Bayes error", f"{best:.4f} against {bayes:.4f}", best > bayes)
cases = {f"b = {b}": (two(), PersistentSGD(0.2, b, 1 / b), 0.01, 500) for b in fractions}
last, _ = panel("2.2.4a persistent SGD", 2, cases)
claim("2.2.4a: a small batch regularises", listed(last), last["b = 0.3"] < last["b = 0.9"])
last, _ = panel("2.2.4b GD", 2, {f"ridge {r}": (two(r), GD(0.2), 0.01, 500) for r in ridges})
claim("2.2.4b: so does a ridge", listed(last), last["ridge 1"] < last["ridge 0"])
cases = {f"b = {b}": (three(), PersistentSGD(0.2, b, 1 / b), 0.01, 1000) for b in (0.2, 0.3, 0.9)}
last, _ = panel("2.2.5a three clusters", 3, cases)
claim("2.2.5a: likewise for three clusters", listed(last), last["b = 0.3"] < last["b = 0.9"])
last, _ = panel("2.2.5b", 3, {f"ridge {r}": (three(r), GD(0.2), 0.01, 1000) for r in (0, 0.1, 0.3)})
claim("2.2.5b: and with a ridge", listed(last), last["ridge 0.1"] < last["ridge 0"])
sizes = size((250, 1000), (500, 1000, 5000, 10_000))
panel("2.2.6 left", 2, {f"d = {d}": (three(), GD(0.2), 1, d) for d in sizes})
cases = {f"1/τ = {r}": (two(), PersistentSGD(0.2, 0.3, 1 / r), 0.01, 500) for r in (0.15, 0.3, 0.6)}
_, theories = panel("2.2.6 right", 2, cases)
early = {label: float(theory.test_error[15]) for label, theory in theories.items()}
claim(
    "2.2.6: persistence slows early learning", listed(early), np.all(np.diff([*early.values()]) < 0)
)
last, _ = panel("2.2.7a", 2, {f"R = {v}": (two(), GD(0.2), v, 500) for v in variances})
claim("2.2.7a: a small start generalises better", listed(last), last["R = 0.01"] < last["R = 1"])
panel("2.2.7b", 3, {f"R = {v}": (three(variance=0.1), GD(0.1), v, 1000) for v in variances})
save(__file__)
