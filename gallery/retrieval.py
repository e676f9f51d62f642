"""What the sign-retrieval scripts share: the runs, their panels, and a test of two optimisers."""

import numpy as np
from common import size
from scipy.stats import binomtest

import quenched as qn

PROBLEM = qn.Problem(qn.data.Teacher(qn.links.absolute), qn.losses.intensity, spherical=True)
D = size(200, 1000)
RECOVERED = 1e-7
LEVEL = 0.05


def train(optimizer, seeds, alpha=3, overlap=0.2, d=D, time=1000, **options):
    """Each seed's |m| and loss on a logarithmic grid of times, and when it found the teacher."""
    steps = round(time / optimizer.learning_rate)
    if not isinstance(optimizer, qn.optim.SGD | qn.optim.PersistentSGD):
        # A full batch never leaves a minimum.
        options["stop_gradient_below"] = 3e-5
    options |= {"d": d, "seeds": seeds, "per_seed": True, "stop_below": RECOVERED}
    start = qn.Init(overlap=overlap)
    runs = qn.simulate.training(PROBLEM, optimizer, alpha, steps, start, **options)
    recovered = runs.train_loss.isel(step=-1, drop=True) < RECOVERED
    grid = np.unique(np.geomspace(1, steps, 400).round().astype(int))
    kept = abs(runs[["m", "train_loss"]].isel(step=grid))
    recovery_time = (runs.stop_step * optimizer.learning_rate).where(recovered, np.inf)
    return kept.assign(recovered=recovered, recovery_time=recovery_time)


def draw_averages(axes, title, cases, average):
    """The "mean" or the "median" of the overlap in one panel, and of the loss in another."""
    for label, runs in cases.items():
        middle = getattr(runs[["m", "train_loss"]], average)("seed")
        axes[0].semilogx(runs.time, middle.m, label=label)
        axes[1].loglog(runs.time, middle.train_loss)
    axes[0].set(title=title, xlabel="time", ylabel=f"{average} overlap", ylim=(0, 1.03))
    axes[1].set(title=title, xlabel="time", ylabel=f"{average} loss")
    axes[0].legend(frameon=False, fontsize="small", loc="upper left")


def draw_seeds(ax, title, runs):
    ax.semilogx(runs.time, runs.m.T, color="0.3", linewidth=0.5)
    ax.set(title=title, xlabel="time", ylabel="overlap of each seed", ylim=(0, 1.03))


def sign_test(ours, theirs):
    """The chance of so one-sided a result if neither tended to be larger on the same data."""
    wins, losses = int((ours > theirs).sum()), int((ours < theirs).sum())
    return binomtest(wins, max(wins + losses, 1), alternative="greater").pvalue


def recovers_most(best, cases):
    """The recoveries in words, and whether `best` has significantly more than each other case."""
    others = [runs for label, runs in cases.items() if label != best]
    p = max(sign_test(cases[best].recovered, runs.recovered) for runs in others)
    counts = "; ".join(f"{label}: {int(runs.recovered.sum())}" for label, runs in cases.items())
    return f"{counts} of {cases[best].sizes['seed']}; p = {p:.1g}", p < LEVEL
