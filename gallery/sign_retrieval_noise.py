"""Thesis figures 2.4.2, 2.4.3 and 2.4.5 to 2.4.7: which noise helps sign retrieval."""

import numpy as np
from common import claim, panels, save, size

import quenched as qn

GD, SGD, PersistentSGD = qn.optim.GD, qn.optim.SGD, qn.optim.PersistentSGD
PROBLEM = qn.Problem(qn.data.Teacher(qn.links.absolute), qn.losses.intensity, spherical=True)
D, SEEDS, TIME = size(200, 1000), size(7, 250), size(30, 1000)
axes = iter(panels(4, 2))


def overlaps(optimizer, alpha=3, overlap=0.2, d=D, time=TIME):
    """|m| for each seed: the teacher's sign cannot be told."""
    steps, start = round(time / optimizer.learning_rate), qn.Init(overlap=overlap)
    options = {"d": d, "seeds": SEEDS, "per_seed": True, "stop_below": size(1e-4, 1e-7)}
    return abs(qn.simulate.training(PROBLEM, optimizer, alpha, steps, start, **options).m)


def panel(title, curves):
    ax = next(axes)
    medians = {label: m.median("seed") for label, m in curves.items()}
    for label, median in medians.items():
        ax.semilogx(median.time[1:], median[1:], label=label)
    ax.set(title=title, xlabel="time", ylabel="median overlap")
    ax.legend(frameon=False, fontsize="small")
    ends = [float(median[-1]) for median in medians.values()]
    return ends, "; ".join(f"{label}: {end:.2f}" for label, end in zip(curves, ends, strict=True))


descent, persistent = overlaps(GD(0.01)), overlaps(PersistentSGD(0.01, 0.5, 1))
ends, text = panel(
    "2.4.2", {"GD": descent, "SGD": overlaps(SGD(0.01, 0.5)), "persistent": persistent}
)
claim("2.4.2: persistent SGD does best", text, np.argmax(ends) == 2)

curves = {"b = 0.1": overlaps(PersistentSGD(0.01, 0.1, 1)), "b = 0.5": persistent, "b = 1": descent}
ends, text = panel("2.4.3 batch", curves)
claim("2.4.3: a middling batch does best", text, np.argmax(ends) == 1)
short, long = (overlaps(PersistentSGD(0.01, 0.5, tau)) for tau in (0.05, 50))
ends, text = panel("2.4.3 persistence", {"τ = 0.05": short, "τ = 1": persistent, "τ = 50": long})
claim("2.4.3: so does a middling persistence", text, np.argmax(ends) == 1)
quenches = {
    f"T = {heat}": overlaps(qn.optim.Langevin(0.01, lambda step, t=heat: t * (step < 70 * TIME)))
    for heat in (0.01, 0.3, 3)
}
ends, text = panel("2.4.3 Langevin, then a quench", quenches)
claim("2.4.3: and a middling temperature", text, np.argmax(ends) == 1)

random_starts = {
    f"{name}, d = {d}": overlaps(optimizer, 2.5, 0, d, size(60, 1000))
    for d in size((100,), (100, 500, 1000, 2500))
    for name, optimizer in (("GD", GD(0.01)), ("persistent", PersistentSGD(0.01, 0.5, 2)))
}
ends, text = panel("2.4.5 random start, α = 2.5", random_starts)
claim("2.4.5: persistent SGD recovers at α = 2.5, and GD does not", text, ends[-2] < 0.9 < ends[-1])

rate, time = size(0.002, 0.0001), size(8, 100)
small_steps = {"GD, half the time": overlaps(GD(rate), time=time / 2)}
small_steps["SGD"] = overlaps(SGD(rate, 0.5), time=time)
small_steps["persistent"] = overlaps(PersistentSGD(rate, 0.5, 1), time=time)
ends, text = panel(f"2.4.6 rate {rate}", small_steps)
claim(
    "2.4.6: at a small rate only SGD collapses onto GD",
    text,
    abs(ends[1] - ends[0]) < abs(ends[2] - ends[0]),
)

for ax, (tau, m) in zip(axes, {0.05: short, 1: persistent}.items(), strict=True):
    ax.semilogx(m.time[1:], m[:, 1:].T, color="0.4", linewidth=0.7)
    ax.set(title=f"2.4.7 each seed, τ = {tau}", xlabel="time", ylabel="overlap")
save(__file__)
