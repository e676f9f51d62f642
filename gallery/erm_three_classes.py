"""Thesis figures 1.3.4 and 1.3.5: cross-entropy and square loss on a teacher with three classes."""

import numpy as np
from common import claim, panels, save, size

import quenched as qn

axes = panels(2, 2)
teacher = qn.data.Teacher(qn.links.argmax, directions=3)
alpha, few = np.linspace(0.5, 6, size(12, 96)), np.array([0.5, 1.5, 3, 5])
large = np.geomspace(1, 1e3, 7)
bayes, far = (qn.theory.bayes(teacher, grid).test_error.values for grid in (alpha, large))
axes[0].plot(alpha, bayes, "k--", label="Bayes")
axes[1].loglog(large, far, "k--", label="Bayes")


def exponent(errors):
    return np.log(errors[-2] / errors[-1]) / np.log(large[-1] / large[-2])


claim(
    "the Bayes error falls as 1/α", f"exponent {exponent(far):.2f}", abs(exponent(far) - 1) < 0.05
)
for loss, tuned, ax in [(qn.losses.cross_entropy, 0.01, axes[2]), (qn.losses.square, 1.0, axes[3])]:
    name = loss.__name__.replace("_", "-")
    for ridge in (1e-4, tuned):
        problem = qn.Problem(teacher, loss, ridge=ridge)
        errors = qn.theory.erm(problem, alpha).test_error.values
        (line,) = axes[0].plot(alpha, errors, label=f"{name}, λ = {ridge:g}")
        runs = qn.simulate.erm(problem, few, d=size(60, 1000), seeds=size(4, 250))
        axes[0].errorbar(
            few, runs.test_error, runs.test_error_stderr, fmt="o", ms=3, color=line.get_color()
        )
    gap = (errors - bayes)[alpha >= 1]
    if loss is qn.losses.square:
        claim("square at λ = 1 keeps a gap to Bayes", f"{gap[-1]:.3f} at α = 6", gap[-1] > 0.01)
    else:
        claim(
            "cross-entropy at λ = 0.01 is close to Bayes",
            f"within {gap.max():.4f} for α from 1 to 6",
            gap.max() < 3e-3,
        )

    errors = qn.theory.erm(qn.Problem(teacher, loss, ridge=1.0), large).test_error.values
    axes[1].loglog(large, errors, "o-", ms=3, label=f"{name}, λ = 1")
    claim(
        f"{name} at λ = 1 falls as α^−1/2",
        f"exponent {exponent(errors):.2f} at α = 1000",
        abs(exponent(errors) - 0.5) < 0.05,
    )

    ridges = np.geomspace(1e-3, 100, size(11, 41))
    for value in size((2, 5), (1, 2, 3, 5)):
        curve = qn.theory.erm(qn.Problem(teacher, loss, ridge=ridges), value)
        ax.semilogx(ridges, curve.test_error, label=f"α = {value}")
    best = qn.tune(qn.Problem(teacher, loss), "ridge", [2, 5]).ridge.values
    ours = f"{best[0]:.3g} at α = 2, {best[1]:.3g} at α = 5"
    claim(
        f"{name}: the best λ is of the order of {tuned:g}",
        ours,
        (abs(np.log10(best / tuned)) < 1).all(),
    )
    ax.set(title=f"1.3.5: {name}", xlabel="λ", ylabel="test error")

axes[0].set(title="1.3.4a", xlabel="α", ylabel="test error")
axes[1].set(title="1.3.4b", xlabel="α", ylabel="test error")
for ax in axes:
    ax.legend(fontsize="x-small")
save(__file__)
