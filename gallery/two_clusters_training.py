"""Thesis figures 2.2.3, 2.2.4, 2.2.6 (right) and 2.2.7a: training on two Gaussian clusters."""

import numpy as np
from clusters import both, draw, early_stops, ends
from common import claim, falls, lead, panels, rises, save, size

import quenched as qn

GD, SGD, PersistentSGD = qn.optim.GD, qn.optim.SGD, qn.optim.PersistentSGD
DATA = qn.data.TwoClusters(0.5)
BAYES = float(qn.theory.bayes(DATA, 2).test_error)
axes = iter(panels(3, 2))


def run(optimizer, ridge=0.0, variance=0.01):
    problem = qn.Problem(DATA, qn.losses.logistic, ridge=ridge)
    return both(problem, optimizer, 2, size(200, 500), variance, 500, size(5e-3, 1e-3))


def panel(title, cases):
    return draw(next(axes), title, cases, ("Bayes", BAYES), xlim=(0.04, 50), ylim=(0.095, 0.2))


theories = panel("2.2.3 SGD", {f"b = {b}": run(SGD(0.2, b)) for b in (0.01, 0.1, 0.3, 1)})
best = min(float(theory.test_error.min()) for theory in theories)
claim("2.2.3: no curve goes below Bayes", f"{best:.4f} against {BAYES:.4f}", best > BAYES)

cases = {f"b = {b}": run(PersistentSGD(0.2, b, 1 / b)) for b in (0.1, 0.3, 0.9)}
last = ends(panel("2.2.4a persistent SGD, τ = 1/b", cases))
claim("2.2.4a: a small batch regularises; b = 0.1, 0.3, 0.9", *rises(last, "test_error"))
last = ends(panel("2.2.4b GD", {f"ridge {r}": run(GD(0.2), r) for r in (0, 0.1, 1)}))
claim("2.2.4b: so does a ridge of 0, 0.1, 1", *falls(last, "test_error"))

cases = {f"1/τ = {rate}": run(PersistentSGD(0.2, 0.3, 1 / rate)) for rate in (0.15, 0.3, 0.6)}
best = early_stops(panel("2.2.6 right, b = 0.3", cases | {"SGD": run(SGD(0.2, 0.3))}))
published = "2.2.6: less persistence stops early better; 1/τ = 0.15, 0.3, 0.6, SGD"
claim(published, *falls(best, "test_error"))

theories = panel("2.2.7a GD", {f"R = {v}": run(GD(0.2), variance=v) for v in (0, 0.01, 0.1, 1)})
first = theories[0].isel(step=1)
gap = lead(first, {"test_error": BAYES, "test_error_stderr": 1e-6}, "test_error")
claim("2.2.7a: from R = 0 one step reaches Bayes", f"{first.test_error.item():.4f}", abs(gap) < 3)
best = early_stops(theories)
claim("2.2.7a: a small start stops early better; R = 0, 0.01, 0.1, 1", *rises(best, "test_error"))
early, late = (np.ptp([r.test_error for r in results]) for results in (best, ends(theories)))
ours = f"their spread falls from {early:.4f} to {late:.4f}"
claim("2.2.7a: later the errors merge", ours, late < early / 4)
next(axes).remove()
save(__file__)
