"""Thesis figures 2.4.2, 2.4.3 and 2.4.5 to 2.4.7: which noise helps sign retrieval."""

import numpy as np
from common import claim, panels, save, size

import quenched as qn

GD, SGD, PersistentSGD = qn.optim.GD, qn.optim.SGD, qn.optim.PersistentSGD
PROBLEM = qn.Problem(qn.data.Teacher(qn.links.absolute), qn.losses.intensity, spherical=True)
D, SEEDS, TIME = size(200, 1000), size(10, 250), size(200, 1000)
axes = iter(panels(4, 2))


def overlaps(optimizer, alpha=3, overlap=0.2, d=D, time=TIME):
    """|m| for each seed: the teacher's sign cannot be told."""
    steps, start = round(time / optimizer.learning_rate), qn.Init(overlap=overlap)
    options = {"d": d, "seeds": SEEDS, "per_seed": True, "stop_below": size(1e-3, 1e-7)}
    if isinstance(optimizer, GD):
        options["stop_gradient_below"] = 1e-5
    return abs(qn.simulate.training(PROBLEM, optimizer, alpha, steps, start, **options).m)


def panel(title, curves):
    ax = next(axes)
    for label, m in curves.items():
        ax.semilogx(m.time[1:], m.mean("seed")[1:], label=label)
    ax.set(title=title, xlabel="time", ylabel="mean overlap")
    ax.legend(frameon=False, fontsize="small")
    ends = np.array([m[:, -1] for m in curves.values()])
    return ends, "; ".join(f"{k}: {end.mean():.2f}" for k, end in zip(curves, ends, strict=True))


def wins(ends, index):
    """Whether this row beats the others by two standard errors, seed for seed. None if unclear."""
    leads = ends[index] - np.delete(ends, index, axis=0)
    least = np.min(leads.mean(axis=1) / (leads.std(axis=1, ddof=1) / np.sqrt(SEEDS)))
    return least > 0 if abs(least) > 2 else None


descent, persistent = overlaps(GD(0.01)), overlaps(PersistentSGD(0.01, 0.5, 1))
curves = {"GD": descent, "SGD": overlaps(SGD(0.01, 0.5)), "persistent": persistent}
ends, text = panel("2.4.2", curves)
claim("2.4.2: persistent SGD does best", text, wins(ends, 2))

curves = {"b = 0.1": overlaps(PersistentSGD(0.01, 0.1, 1)), "b = 0.5": persistent, "b = 1": descent}
ends, text = panel("2.4.3 batch", curves)
claim("2.4.3: a middling batch does best", text, wins(ends, 1))
short, long = (overlaps(PersistentSGD(0.01, 0.5, tau)) for tau in (0.05, 50))
ends, text = panel("2.4.3 persistence", {"τ = 0.05": short, "τ = 1": persistent, "τ = 50": long})
claim("2.4.3: so does a middling persistence", text, wins(ends, 1))
time = size(50, 1000)
quenches = {
    f"T = {heat}": overlaps(
        qn.optim.Langevin(0.01, lambda step, t=heat: t * (step < 70 * time)), time=time
    )
    for heat in (0.03, 1, 10)
}
ends, text = panel("2.4.3 Langevin, then a quench", quenches)
claim("2.4.3: and a middling temperature", text, wins(ends, 1))

random_starts = {
    f"{name}, d = {d}": overlaps(optimizer, 2.5, 0, d, size(300, 1000))
    for d in size((100,), (100, 500, 1000, 2500))
    for name, optimizer in (("GD", GD(0.01)), ("persistent", PersistentSGD(0.01, 0.5, 2)))
}
ends, text = panel("2.4.5 random start, α = 2.5", random_starts)
claim("2.4.5: from a random start persistent SGD beats GD", text, wins(ends[-2:], 1))

rate, time = size(0.002, 0.0001), size(4, 100)
# Half the samples give half the gradient, so GD keeps pace at half the rate.
halved = overlaps(GD(rate / 2), time=time / 2)
small_steps = {"GD, half the rate": halved.assign_coords(time=2 * halved.time)}
small_steps["SGD"] = overlaps(SGD(rate, 0.5), time=time)
small_steps["persistent"] = overlaps(PersistentSGD(rate, 0.5, 1), time=time)
ends, text = panel(f"2.4.6 rate {rate}", small_steps)
closeness = -abs(ends[1:] - ends[0])
claim("2.4.6: at a small rate only SGD collapses onto GD", text, wins(closeness, 0))

for ax, (tau, m) in zip(axes, {0.05: short, 1: persistent}.items(), strict=True):
    ax.semilogx(m.time[1:], m[:, 1:].T, color="0.4", linewidth=0.7)
    ax.set(title=f"2.4.7 each seed, τ = {tau}", xlabel="time", ylabel="overlap")
save(__file__)
