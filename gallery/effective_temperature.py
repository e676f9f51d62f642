"""Thesis figures 2.3.1 to 2.3.5: the fluctuation–dissipation plot of SGD with the squared hinge."""

import warnings

import numpy as np
from common import claim, panels, save, size

import quenched as qn

# Each slope is reported with its window, which is all that this warning asks for.
warnings.filterwarnings("ignore", "The slope has no plateau")
SGD, PersistentSGD = qn.optim.SGD, qn.optim.PersistentSGD
WAIT, TOLERANCE = size(8, 30), size(2e-3, 1e-3)
axes = iter(panels(3, 2))


def problem(ridge=1.0):
    return qn.Problem(qn.data.TwoClusters(1), qn.losses.squared_hinge, ridge=ridge)


def run(optimizer, alpha, variance=1.0):
    wait, steps = (round(time / optimizer.learning_rate) for time in (WAIT, WAIT + 2))
    start = qn.Init(variance)
    return qn.theory.training(problem(), optimizer, alpha, steps, start, 1, [wait], TOLERANCE)


def slope(result, lags):
    return float(qn.effective_temperature(result, WAIT, lags).temperature)


def panel(title, results):
    curves = [qn.effective_temperature(result, WAIT, (0, 2)) for result in results.values()]
    qn.plot(*curves, labels=list(results), ax=next(axes)).set_title(title)
    chords = [float(curve.temperature) for curve in curves]
    return chords, "; ".join(f"{k}: {chord:.3f}" for k, chord in zip(results, chords, strict=True))


def windows(result):
    slopes = [slope(result, lags) for lags in ((0, 0.3), (0.3, 0.6), (0.6, 1), (1, 2), (0, 2))]
    return slopes, "lags 0–0.3, 0.3–0.6, 0.6–1, 1–2, 0–2: " + ", ".join(f"{s:.3f}" for s in slopes)


chords, text = panel(
    "2.3.1 SGD, b = 0.3", {f"rate {r}": run(SGD(r, 0.3), 6) for r in (0.025, 0.05, 0.1)}
)
claim("2.3.1: SGD is hotter at a larger rate", text, np.all(np.diff(chords) > 0))
chords, text = panel(
    "2.3.1 SGD", {f"b = {b}": run(SGD(0.1, b), 6) for b in (0.1, 0.2, 0.4, 0.8, 0.99)}
)
claim("2.3.1: and hottest at a middling batch", text, 0 < np.argmax(chords) < 4)
results = {f"τ = {tau}": run(PersistentSGD(0.05, 0.3, tau), 8) for tau in (0.5, 1, 2, 4, 8)}
chords, text = panel("2.3.2 persistent SGD", results)
claim("2.3.2: persistence heats", text, np.all(np.diff(chords) > 0))
result = run(PersistentSGD(0.05, 0.2, 2), 8)
panel("2.3.3 persistent SGD", {"b = 0.2": result})
slopes, text = windows(result)
claim("2.3.3: T ≈ 0.2 at b = 0.2, τ = 2", text, abs(slopes[3] - 0.2) < 0.04)
results = {
    f"R = {v}": run(PersistentSGD(0.01, 0.3, 2), 8, v) for v in size((1, 0.01), (1, 0.1, 0.01))
}
chords, text = panel("2.3.4 rate 0.01", results)
claim("2.3.4: the start is forgotten", text, np.ptp(chords) < 0.01)
slopes, text = windows(results["R = 1"])
claim("2.3.4: T ≈ 0.05 at b = 0.3, τ = 2", text, abs(slopes[3] - 0.05) < 0.02)

ax, rates = next(axes), np.array([0.01, 0.03, 0.1])
ends = [float(qn.theory.training(problem(), SGD(r, 0.3), 6, round(5 / r)).m[-1]) for r in rates]
plain, scaled = (float(qn.theory.erm(problem(ridge), 6).m) for ridge in (1, 1 / 0.3))
ax.plot(rates, ends, "o-", label="SGD, b = 0.3")
ax.axhline(plain, color="k", label="GD")
ax.axhline(scaled, color="k", linestyle="--", label="GD with ridge/b")
ax.set(title="2.3.5", xlabel="learning rate", ylabel="final overlap $m$", xscale="log")
ax.legend(frameon=False)
text = f"m = {ends[0]:.4f} at rate 0.01; GD {plain:.4f}; GD with ridge/b {scaled:.4f}"
claim("2.3.5: SGD at a vanishing rate is not GD", text, abs(ends[0] - plain) > 0.02)
save(__file__)
