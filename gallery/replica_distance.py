"""Thesis figures 2.3.6 to 2.3.9: how far two runs of persistent SGD drift apart."""

import functools

import numpy as np
import xarray as xr
from common import claim, panels, peaks, rises, save, size

import quenched as qn

# The caption of 2.3.6 has a ridge of 0.5, but zero loss needs none, as in 2.3.7.
SOLVABLE = qn.Problem(qn.data.TwoClusters(0.5), qn.losses.squared_hinge)
FRUSTRATED = qn.Problem(qn.data.TwoClusters(1), qn.losses.squared_hinge, ridge=1)
TIMES, FRACTIONS = (0.5, 1, 2, 4, 8), (0.1, 0.2, 0.4, 0.8, 0.99)
RUNS = {"replicas": 2, "seeds": size(8, 100), "per_seed": True}
THEORY = {"replicas": 2, "tolerance": size(2e-2, 1e-3)}
axes = iter(panels(3, 3))


@functools.cache
def solvable(fraction, persistence):
    arguments = SOLVABLE, qn.optim.PersistentSGD(0.2, fraction, persistence), 0.5
    # The thesis stops at ‖gradient‖²/(b·n) = 1e-10.
    stop = np.sqrt(1e-10 * fraction * 0.5)
    runs = qn.simulate.training(
        *arguments, 20_000, d=size(400, 750), stop_gradient_below=stop, **RUNS
    )
    assert runs.stopped.all()
    return qn.theory.training(*arguments, size(300, 2000), **THEORY), runs


def frustrated(fraction, persistence):
    arguments = FRUSTRATED, qn.optim.PersistentSGD(0.05, fraction, persistence), 8, 240
    return None, qn.simulate.training(*arguments, d=size(200, 750), **RUNS)


def mean_and_error(values):
    return values.mean("seed"), values.std("seed", ddof=1) / np.sqrt(values.sizes["seed"])


def final_distances(title, parameter, values, pairs):
    ax, runs = next(axes), [run.isel(step=-1) for _, run in pairs]
    if pairs[0][0] is not None:
        ax.plot(values, [theory.distance[-1] for theory, _ in pairs], label="theory")
    means, errors = np.transpose([mean_and_error(run.distance) for run in runs])
    ax.errorbar(values, means, errors, fmt="oC0", ms=4, mfc="w", label="simulation")
    ax.set(title=title, xlabel=parameter, ylabel="final distance", ylim=(0, None))
    ax.legend(frameon=False, fontsize="small", loc="lower center")
    return runs


def courses(title, quantity, cases):
    """Draws the curves, and returns the largest gap while the theory still resolves the loss."""
    results, labels, gaps = [], [], []
    for label, (theory, runs) in cases.items():
        theory = theory.isel(step=theory.train_loss > 1e-6 * theory.train_loss[0])
        runs = runs.sel(step=theory.step)
        results, labels = [*results, theory, runs], [*labels, label, ""]
        gaps.append(float(abs(qn.compare(theory, runs)[quantity][::25]).max()))
    qn.plot(*results, quantities=quantity, labels=labels, ax=next(axes)).set_title(title)
    return max(gaps)


for figure, run in (("2.3.6", solvable), ("2.3.9", frustrated)):
    ends = final_distances(f"{figure} b = 0.3", "τ", TIMES, [run(0.3, tau) for tau in TIMES])
    claim(f"{figure}: the distance grows with τ", *rises(ends, "distance"))
    ends = final_distances(f"{figure} τ = 2", "b", FRACTIONS, [run(b, 2) for b in FRACTIONS])
    claim(f"{figure}: it peaks at a middling b", *peaks(ends, "distance"))
    if run is solvable:
        courses("2.3.6 inset", "distance", {f"τ = {tau}": run(0.3, tau) for tau in (0.5, 2, 4)})

ax, points = next(axes), []
scans = {
    "τ = 0.5 to 8": [(0.3, tau) for tau in TIMES],
    "b = 0.1 to 0.99": [(b, 2) for b in FRACTIONS],
}
for label, scan in scans.items():
    ends = xr.concat([solvable(*case)[1].isel(step=-1, drop=True) for case in scan], "case")
    (x, x_error), (y, y_error) = map(mean_and_error, (ends.support_fraction, ends.distance))
    ax.errorbar(x, y, y_error, x_error, "o-", ms=3, lw=0.8, label=label)
    points.append(ends)
ax.set(title="2.3.7", xlabel="final support fraction", ylabel="final distance")
ax.legend(frameon=False, fontsize="small")
points = xr.concat(points, "case")
mean, error = map(float, mean_and_error(xr.corr(points.support_fraction, points.distance, "case")))
ours = f"correlation {mean:.2f} ± {error:.2f}"
claim("2.3.7: fewer support vectors, more distance", ours, mean < -2 * error)

by_fraction = {f"b = {b}": solvable(b, 2) for b in (0.1, 0.4, 0.99)}
by_time = {f"τ = {tau}": solvable(0.4, tau) for tau in (0.5, 2, 8)}
gap = max(
    courses("2.3.8a τ = 2", "support_fraction", by_fraction),
    courses("2.3.8b b = 0.4", "support_fraction", by_time),
)
claim("2.3.8: theory gives the share of support vectors", f"within {gap:.1f}σ", gap < 4)
next(axes).remove()
save(__file__)
