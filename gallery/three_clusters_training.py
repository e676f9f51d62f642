"""Thesis figures 2.2.2, 2.2.5, 2.2.6 (left) and 2.2.7b: training a door on three clusters."""

import numpy as np
from clusters import both, draw, early_stops, ends
from common import claim, falls, lead, panels, rises, save, size
from scipy.special import ndtr

import quenched as qn

GD, PersistentSGD = qn.optim.GD, qn.optim.PersistentSGD
axes = iter(panels(3, 2))


def run(optimizer, alpha=3, ridge=0.0, start=0.01, d=1000, variance=0.05, door=0.7):
    data, network = qn.data.ThreeClusters(variance), qn.networks.Door(door)
    problem = qn.Problem(data, qn.losses.logistic, network, ridge=ridge)
    steps = round(size(20, 100) / optimizer.learning_rate)
    return both(problem, optimizer, alpha, steps, start, d, size(1e-2, 1e-3))


def oracle(variance):
    """The error of the best rule that knows the centres: it cuts where the densities are equal."""
    cut, width = variance * np.arccosh(np.exp(0.5 / variance)), np.sqrt(variance)
    return ndtr(-cut / width) + (ndtr((cut - 1) / width) - ndtr((-cut - 1) / width)) / 2


def panel(title, cases, variance=0.05):
    return draw(next(axes), title, cases, ("oracle", oracle(variance)), ylim=(0, 0.55))


theory, _ = run(PersistentSGD(0.2, 0.3, 1 / 0.3), door=0.707)
for quantity in ("m", "train_loss"):
    qn.plot(theory, quantities=quantity, ax=next(axes)).set_title("2.2.2, once converged")

cases = {f"b = {b}": run(PersistentSGD(0.2, b, 1 / b)) for b in (0.2, 0.3, 0.9)}
last = ends(panel("2.2.5a persistent SGD, τ = 1/b", cases))
claim("2.2.5a: a small batch regularises; b = 0.2, 0.3, 0.9", *rises(last, "test_error"))
last = ends(panel("2.2.5b GD", {f"ridge {r}": run(GD(0.2), ridge=r) for r in (0, 0.1, 0.3)}))
claim("2.2.5b: so does a ridge of 0, 0.1, 0.3", *falls(last, "test_error"))

optimizers = {"GD": GD(0.2), "persistent": PersistentSGD(0.2, 0.3, 1 / 0.3)}
cases = {
    f"{name}, d = {d}": run(optimizer, 2, start=1, d=d)
    for name, optimizer in optimizers.items()
    for d in size((1000,), (500, 1000, 5000, 10_000))
}
panel("2.2.6 left", cases)
gap = max(abs(lead(*ends(pair), "test_error")) for pair in cases.values())
claim("2.2.6: at late times theory follows simulation", f"within {gap:.1f}σ", gap < 4)

cases = {f"R = {v}": run(GD(0.1), start=v, variance=0.1) for v in (0.01, 0.1, 1)}
best = early_stops(panel("2.2.7b GD", cases, 0.1))
claim("2.2.7b: a small start stops early better; R = 0.01, 0.1, 1", *rises(best, "test_error"))
save(__file__)
