"""What the scripts for chapter 2.2 share: a panel of test errors, in theory and simulation."""

import numpy as np
from common import size

import quenched as qn


def both(problem, optimizer, alpha, steps, variance, d, tolerance):
    # Three clusters are learnt only thanks to the overlap that a finite start has by chance.
    chance = np.sqrt(2 * variance / np.pi / d) * isinstance(problem.data, qn.data.ThreeClusters)
    arguments = problem, optimizer, alpha, steps
    theory = qn.theory.training(*arguments, qn.Init(variance, chance), tolerance=tolerance)
    return theory, qn.simulate.training(*arguments, qn.Init(variance), d=d, seeds=size(6, 50))


def draw(ax, title, cases, floor, **limits):
    """Each case is a theory and its simulation, and `floor` a named error. Returns the theories."""
    for colour, (label, (theory, runs)) in enumerate(cases.items()):
        ax.semilogx(theory.time[1:], theory.test_error[1:], color=f"C{colour}", label=label)
        few = runs.isel(step=np.unique(np.geomspace(1, runs.step[-1].item(), 16).astype(int)))
        ax.errorbar(
            few.time, few.test_error, few.test_error_stderr, fmt=f"oC{colour}", ms=3, mfc="w", lw=1
        )
    ax.axhline(floor[1], color="k", linestyle="--", linewidth=1, label=floor[0])
    ax.set(title=title, xlabel="time", ylabel="test error", **limits)
    ax.legend(frameon=False, fontsize="small")
    return [theory for theory, _ in cases.values()]


def ends(theories):
    return [theory.isel(step=-1) for theory in theories]


def early_stops(theories):
    return [theory.isel(step=int(theory.test_error.argmin("step"))) for theory in theories]
