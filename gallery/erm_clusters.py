"""Thesis figures 1.2.2 and 1.2.4: learning curves on two clusters, from no ridge to the best."""

import warnings

import numpy as np
from common import claim, panels, save, size

import quenched as qn

warnings.filterwarnings("ignore", "The best ridge is at infinity")
axes = panels(3, 2)
alpha, few = np.linspace(0.1, 10, 100), np.array([0.5, 1.5, 2.5, 5, 7, 10])
coarse = np.geomspace(0.1, 10, size(12, 40))


def problem(share, name, ridge=0.0):
    return qn.Problem(
        qn.data.TwoClusters(1.0, share), getattr(qn.losses, name), ridge=ridge, bias=True
    )


def finish(ax, share, title):
    data = qn.data.TwoClusters(1.0, share)
    ax.plot(alpha, qn.theory.bayes(data, alpha).test_error, "k--", label="Bayes")
    ax.axvline(qn.thresholds.separability(data), color="0.7", lw=0.8)
    ax.set(title=title, xlabel="α", ylabel="test error", ylim=(0.1, 0.5))
    ax.legend(fontsize="x-small")


for ax, share in zip(axes, (0.5, 0.2), strict=False):
    data = qn.data.TwoClusters(1.0, share)
    bayes = qn.theory.bayes(data, coarse).test_error
    for name in ("square", "logistic"):
        weak = problem(share, name, 1e-7)
        (line,) = ax.plot(alpha, qn.theory.erm(weak, alpha).test_error, label=f"{name}, λ = 1e-7")
        runs = qn.simulate.erm(weak, few, d=size(150, 1000), seeds=4)
        ax.errorbar(
            few, runs.test_error, runs.test_error_stderr, fmt="o", ms=3, color=line.get_color()
        )
        best = qn.tune(problem(share, name), "ridge", coarse)
        ax.plot(coarse, best.test_error, ":", color=line.get_color(), label=f"{name}, best λ")
        gap = (best.test_error - bayes).values
        ridges = f"best λ from {best.ridge.values.min():.3g} to {best.ridge.values.max():.3g}"
        if share == 0.5:
            holds = np.isinf(best.ridge).all() and abs(gap).max() < 1e-6
            claim(
                f"ρ = 0.5, {name}: λ → ∞ is best, and Bayes-optimal",
                f"{ridges}; gap {abs(gap).max():.0e}",
                holds,
            )
        else:
            holds = np.isfinite(best.ridge).all() and gap.min() > 0
            claim(
                f"ρ = 0.2, {name}: a finite λ is best, and short of Bayes",
                f"{ridges}; gap ≥ {gap.min():.1e}",
                holds,
            )
    finish(ax, share, f"1.2.2: ρ = {share}")

hebb, runs = qn.theory.hebb(data, alpha), qn.simulate.hebb(data, few, d=size(500, 5000), seeds=4)
axes[2].plot(alpha, hebb.test_error, label="Hebb")
axes[2].errorbar(few, runs.test_error, runs.test_error_stderr, fmt="o", ms=3, color="C0")
finish(axes[2], 0.2, "1.2.2: the plug-in estimator, ρ = 0.2")
gap = float(abs(hebb.test_error - qn.theory.bayes(data, alpha).test_error).max())
claim("Hebb's rule with the best bias is Bayes-optimal", f"gap {gap:.0e}", gap < 1e-8)

edge = qn.thresholds.separability(qn.data.TwoClusters(1.0))
for ax, name in zip(axes[3:], ("square", "hinge", "logistic"), strict=True):
    errors = [
        qn.theory.erm(problem(0.5, name, ridge), alpha).test_error
        for ridge in (1e-7, 0.01, 0.1, 1, 10)
    ]
    for error, ridge in zip(errors, (1e-7, 0.01, 0.1, 1, 10), strict=True):
        ax.plot(alpha, error, label=f"λ = {ridge:g}")
    finish(ax, 0.5, f"1.2.4: {name}")
    kink, expected = (
        alpha[5:-1][np.diff(errors[0][4:], 2).argmin()],
        1 if name == "square" else edge,
    )
    smooth = (np.diff(errors[-1]) < 0).all()
    claim(
        f"{name}: a cusp at α = {expected:.3g} that the ridge removes",
        f"cusp at {kink:.1f}",
        abs(kink - expected) < 0.11 and smooth,
    )
save(__file__)
