"""Thesis figures 2.3.1 to 2.3.5: the fluctuation–dissipation plot of SGD with the squared hinge."""

import warnings

import numpy as np
from common import claim, panels, save, size

import quenched as qn

# Each slope is reported with its window, which is all that this warning asks for.
warnings.filterwarnings("ignore", "The slope has no plateau")
SGD, PersistentSGD = qn.optim.SGD, qn.optim.PersistentSGD
WAIT, TOLERANCE = size(8, 30), size(2e-3, 1e-3)
axes = iter(panels(4, 2))


def problem(ridge=1.0):
    return qn.Problem(qn.data.TwoClusters(1), qn.losses.squared_hinge, ridge=ridge)


def run(optimizer, alpha, lag, variance=1.0, waits=(WAIT,)):
    *waits, steps = (round(time / optimizer.learning_rate) for time in (*waits, max(waits) + lag))
    start = qn.Init(variance)
    return qn.theory.training(problem(), optimizer, alpha, steps, start, 1, waits, TOLERANCE)


def chord(result):
    return qn.effective_temperature(result, WAIT, (0, float(result.time[-1]) - WAIT))


def panel(title, curves):
    qn.plot(*curves.values(), labels=list(curves), ax=next(axes)).set_title(title)
    chords = [float(curve.temperature) for curve in curves.values()]
    return chords, "; ".join(f"{k}: {value:.3f}" for k, value in zip(curves, chords, strict=True))


def windows(result):
    """The slope at lags 1 to 2, and a line with all four windows."""
    lags = (0, 0.3), (0.3, 0.6), (0.6, 1), (1, 2)
    slopes = [float(qn.effective_temperature(result, WAIT, ends).temperature) for ends in lags]
    return slopes[-1], "slopes " + ", ".join(f"{slope:.3f}" for slope in slopes)


curves = {f"rate {r}": chord(run(SGD(r, 0.3), 6, 2)) for r in (0.025, 0.05, 0.1)}
chords, text = panel("2.3.1 SGD, b = 0.3", curves)
claim("2.3.1: SGD is hotter at a larger rate", text, np.all(np.diff(chords) > 0))
fractions = 0.1, 0.2, 0.4, 0.8, 0.99
chords, text = panel("2.3.1 SGD", {f"b = {b}": chord(run(SGD(0.1, b), 6, 2)) for b in fractions})
claim("2.3.1: and hottest at a middling batch", text, 0 < np.argmax(chords) < 4)

by_time = {tau: run(PersistentSGD(0.05, 0.3, tau), 8, 10) for tau in (0.5, 1, 2, 4, 8)}
chords, text = panel("2.3.2 b = 0.3", {f"τ = {tau}": chord(r) for tau, r in by_time.items()})
claim("2.3.2: persistence heats", text, np.all(np.diff(chords) > 0))
by_fraction = {b: run(PersistentSGD(0.05, b, 2), 8, 4) for b in fractions}
chords, text = panel("2.3.2 τ = 2", {f"b = {b}": chord(r) for b, r in by_fraction.items()})
claim("2.3.2: persistent SGD is hottest at a middling batch", text, 0 < np.argmax(chords) < 4)

waits = WAIT, WAIT + 2, WAIT + 4
result = run(PersistentSGD(0.05, 0.2, 2), 8, 2, waits=waits)
curves = {f"waiting time {w}": qn.effective_temperature(result, w, (0, 2)) for w in waits}
chords, text = panel("2.3.3 b = 0.2, τ = 2", curves)
claim("2.3.3: the waiting time does not matter", text, np.ptp(chords) < 0.01)
slope, text = windows(result)
claim("2.3.3: T ≈ 0.2 at b = 0.2, τ = 2", text, abs(slope - 0.2) < 0.04)

variances = size((1, 0.01), (1, 0.1, 0.01))
by_start = {v: run(PersistentSGD(0.01, 0.3, 2), 8, 4, v) for v in variances}
chords, text = panel("2.3.4 rate 0.01", {f"R = {v}": chord(r) for v, r in by_start.items()})
claim("2.3.4: the start is forgotten", text, np.ptp(chords) < 0.01)
for rate, result in ((0.01, by_start[1]), (0.05, by_time[2])):
    slope, text = windows(result)
    claim(f"2.3.4: T ≈ 0.05 at b = 0.3, τ = 2 (rate {rate})", text, abs(slope - 0.05) < 0.02)

curves = {f"rate {r}": chord(run(qn.optim.Langevin(r, 0.2), 8, 2)) for r in (0.05, 0.0125)}
chords, text = panel("Langevin at T = 0.2", curves)
claim("Langevin tends to its own temperature, 0.2", text, abs(chords[1] - 0.2) < 0.015)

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
