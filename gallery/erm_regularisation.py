"""Thesis figures 1.2.3, 1.2.5 and 1.2.6: the ridge, the balance of the clusters, separability."""

import warnings

import numpy as np
from common import claim, panels, save, size

import quenched as qn

warnings.filterwarnings("ignore", "The best ridge is at infinity")
axes = panels(3, 2)
Clusters = qn.data.TwoClusters


def error(data, loss, ridge, alpha):
    return qn.theory.erm(qn.Problem(data, loss, ridge=ridge, bias=True), alpha).test_error.values


shares = np.linspace(0.05, 0.5, size(10, 46))
bayes = np.array([qn.theory.bayes(Clusters(1.0, share), 2).test_error for share in shares])
for ax, loss in zip(axes, (qn.losses.square, qn.losses.hinge), strict=False):
    data = Clusters(1.0, shares)
    best = qn.tune(qn.Problem(data, loss, bias=True), "ridge", 2).test_error.values
    strong = error(data, loss, 1e5, 2)
    for values, label in [
        (error(data, loss, 1e-7, 2), "λ = 1e-7"),
        (strong, "λ = 1e5"),
        (best, "best λ"),
    ]:
        ax.plot(shares, values / shares, ".-", label=label)
    ax.plot(shares, bayes / shares, "k--", label="Bayes")
    ax.set(title=f"1.2.3: {loss.__name__}, α = 2, Δ = 1", xlabel="ρ", ylabel="test error / ρ")
    gap = strong - bayes
    claim(
        f"{loss.__name__}: λ = 1e5 is Bayes-optimal only at ρ = 0.5",
        f"gap {abs(gap[-1]):.0e} there, {gap[-2]:.2f} at ρ = {shares[-2]:.2f}",
        abs(gap[-1]) < 1e-6 < gap[:-1].min(),
    )

ridges = np.geomspace(1e-10, 1e5, 61)
errors = {}
for alpha, style in [(2, "-"), (10, "-.")]:
    for loss, colour in [(qn.losses.logistic, "C0"), (qn.losses.hinge, "C1")]:
        errors[alpha, loss.__name__] = values = error(Clusters(1.0), loss, ridges, alpha)
        axes[2].semilogx(ridges, values, style, color=colour, label=f"{loss.__name__}, α = {alpha}")
    axes[2].axhline(qn.theory.bayes(Clusters(1.0), alpha).test_error, color="k", ls="--", lw=0.8)
axes[2].set(title="1.2.5a: ρ = 0.5, Δ = 1", xlabel="λ", ylabel="test error")
slow, margin = errors[2, "logistic"], errors[2, "hinge"][0]
claim(
    "separable: the logistic loss creeps towards the maximal margin",
    f"{slow[28]:.4f} at λ = 1e-3 and {slow[0]:.4f} at 1e-10, against {margin:.4f}",
    slow[28] < slow[0] < margin - 1e-3,
)
limits = errors[10, "logistic"][0], errors[10, "hinge"][0]
claim(
    "not separable: the two losses have different limits",
    "{:.4f} and {:.4f}".format(*limits),
    abs(limits[0] - limits[1]) > 1e-3,
)

ridges = np.geomspace(1e-2, 1e5, 57)
for share in (0.4, 0.49, 0.499, 0.5):
    values = error(Clusters(0.3, share), qn.losses.square, ridges, 2)
    axes[3].semilogx(ridges, values, label=f"ρ = {share}")
    if share < 0.5:
        ours = f"least at λ = {ridges[values.argmin()]:.2g}; {values[-1]:.3f} at 1e5"
        claim(
            f"ρ = {share}: a finite best λ, then a plateau at ρ",
            ours,
            abs(values[-1] - share) < 1e-3,
        )
few = ridges[::8]
runs = qn.simulate.erm(
    qn.Problem(Clusters(0.3, 0.4), qn.losses.square, ridge=few, bias=True), 2, size(200, 1000), 4
)
axes[3].errorbar(few, runs.test_error, runs.test_error_stderr, fmt="o", ms=3, color="C0")
axes[3].set(title="1.2.5b: square, α = 2, Δ = 0.3", xlabel="λ", ylabel="test error")

variances = np.geomspace(0.3, 1e3, 40)
for share in (0.1, 0.2, 0.3, 0.5):
    edges = [qn.thresholds.separability(Clusters(variance, share)) for variance in variances]
    axes[4].loglog(variances, edges, label=f"ρ = {share}")
axes[4].axhline(2, color="k", ls="--", lw=0.8)
axes[4].set(title="1.2.6: separability", xlabel="Δ", ylabel="α*")
axes[4].set_yticks([2, 3, 5, 10, 20], ["2", "3", "5", "10", "20"])
axes[4].set_yticks([], minor=True)
even, uneven = (qn.thresholds.separability(Clusters(1e6, share)) for share in (0.5, 0.2))
claim(
    "Δ → ∞ gives Cover's α* = 2 at ρ = 0.5, and more otherwise",
    f"{even:.4f}; {uneven:.4f} at ρ = 0.2",
    abs(even - 2) < 1e-4 < uneven - 2,
)
for ax in axes[:5]:
    ax.legend(fontsize="x-small")
axes[5].remove()
save(__file__)
