"""Thesis figures 2.3.1 to 2.3.4: the fluctuation–dissipation plot of SGD with the squared hinge."""

import warnings

import numpy as np
from common import claim, falls, panels, peaks, rises, save, size

import quenched as qn

# Each slope is reported with its window, which is all that this warning asks for.
warnings.filterwarnings("ignore", "The slope has no plateau")
SGD, PersistentSGD = qn.optim.SGD, qn.optim.PersistentSGD
FRUSTRATED = qn.Problem(qn.data.TwoClusters(1), qn.losses.squared_hinge, ridge=1)
SOLVABLE = qn.Problem(qn.data.TwoClusters(0.5), qn.losses.squared_hinge)
WAIT = size(8.4, 30)  # a whole number of steps at every rate
WAITS, FRACTIONS = (WAIT, WAIT + 2, WAIT + 4), (0.1, 0.2, 0.4, 0.8, 0.99)
axes = iter(panels(3, 3))


def run(optimizer, alpha, lag, variance=1.0, waits=(WAIT,), problem=FRUSTRATED, tolerance=3e-3):
    *waits, steps = (round(time / optimizer.learning_rate) for time in (*waits, max(waits) + lag))
    start, tolerance = qn.Init(variance), size(tolerance, 1e-3)
    return qn.theory.training(problem, optimizer, alpha, steps, start, 1, waits, tolerance)


def chord(result, wait=WAIT, lag=None):
    return qn.effective_temperature(result, wait, (0, lag or float(result.time[-1]) - wait))


def panel(title, curves):
    qn.plot(*curves.values(), labels=list(curves), ax=next(axes)).set_title(title)
    return curves.values()


def alike(curves):
    """The temperatures in words, and whether they are within a tenth of each other."""
    values = [float(curve.temperature) for curve in curves]
    return ", ".join(f"{value:.3f}" for value in values), np.ptp(values) < 0.1 * np.mean(values)


def late_slope_is(published, result):
    """The slopes over four windows, and whether the last is within a fifth of the published one."""
    lags = (0, 0.3), (0.3, 0.6), (0.6, 1), (1, 2)
    fits = [qn.effective_temperature(result, WAIT, ends) for ends in lags]
    slopes = ", ".join(f"{fit.temperature.item():.2f}" for fit in fits)
    last, error = fits[-1].temperature.item(), fits[-1].temperature_stderr.item()
    return f"slopes {slopes} ± {error:.2f}", abs(last - published) < 0.2 * published


curves = {f"rate {r}": chord(run(SGD(r, 0.1), 6, 2.4)) for r in (0.1, 0.2, 0.3, 0.4)}
heats = panel("2.3.1 SGD, b = 0.1", curves)
claim("2.3.1: SGD heats with the rate, 0.1 to 0.4", *rises(heats, "temperature"))
heats = panel("2.3.1 SGD, rate 0.1", {f"b = {b}": chord(run(SGD(0.1, b), 6, 2)) for b in FRACTIONS})
claim("2.3.1: it is hottest at a middling b", *peaks(heats, "temperature"))
result = run(SGD(0.1, 0.5), 2, 2, waits=(5, 15, 40), problem=SOLVABLE)
with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "The state is not stationary")
    heats = panel(
        "2.3.1 inset: solvable", {f"$t_w$ = {w}": chord(result, w, 2) for w in (5, 15, 40)}
    )
claim("2.3.1: on solvable data it cools; waiting times 5, 15, 40", *falls(heats, "temperature"))

curves = {
    f"τ = {tau}": chord(run(PersistentSGD(0.05, 0.3, tau), 8, 10)) for tau in (0.5, 1, 2, 4, 8)
}
claim(
    "2.3.2: persistence heats; τ = 0.5 to 8", *rises(panel("2.3.2 b = 0.3", curves), "temperature")
)
curves = {f"b = {b}": chord(run(PersistentSGD(0.05, b, 2), 8, 4)) for b in FRACTIONS}
claim("2.3.2: a middling b is hottest", *peaks(panel("2.3.2 τ = 2", curves), "temperature"))

for title, optimizer, alpha in [
    ("2.3.3a SGD", SGD(0.1, 0.1), 6),
    ("2.3.3b persistent SGD", PersistentSGD(0.05, 0.2, 2), 8),
]:
    result = run(optimizer, alpha, 2, waits=WAITS)
    heats = panel(title, {f"$t_w$ = {w}": chord(result, w, 2) for w in WAITS})
    claim(f"{title[:6]}: the waiting time does not matter", *alike(heats))
claim("2.3.3b: T ≈ 0.2", *late_slope_is(0.2, result))

variances = size((1, 0.01), (1, 0.1, 0.01))
by_start = {v: run(PersistentSGD(0.01, 0.3, 2), 8, 2, v, tolerance=2e-2) for v in variances}
heats = panel("2.3.4 rate 0.01", {f"R = {v}": chord(result) for v, result in by_start.items()})
claim("2.3.4: the start is forgotten", *alike(heats))
claim("2.3.4: T ≈ 0.05", *late_slope_is(0.05, by_start[1]))

langevins = {f"rate {rate}": qn.optim.Langevin(rate, 0.2) for rate in (0.05, 0.0125)}
curves = {label: chord(run(each, 8, 0.5, tolerance=1e-2)) for label, each in langevins.items()}
coarse, fine = (curve.temperature.item() for curve in panel("Langevin at T = 0.2", curves))
ours = f"{coarse:.3f} at rate 0.05, {fine:.3f} at 0.0125"
claim("Langevin tends to its own T, 0.2", ours, abs(fine - 0.2) < abs(coarse - 0.2) / 2)
save(__file__)
