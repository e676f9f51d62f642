"""Thesis figures 2.4.1 and 2.4.4: sign retrieval on the sphere, theory beside simulation."""

from common import claim, panels, save, size

import quenched as qn

PROBLEM = qn.Problem(qn.data.Teacher(qn.links.absolute), qn.losses.intensity, spherical=True)
SIZE = {"d": size(400, 1000), "seeds": size(32, 500)}
axes = panels(2, 2)


def both(optimizer, alpha, steps, overlap, tolerance):
    arguments = PROBLEM, optimizer, alpha, steps, qn.Init(overlap=overlap)
    return qn.theory.training(*arguments, tolerance=tolerance), qn.simulate.training(
        *arguments, **SIZE
    )


def agreement(figure, theory, runs):
    gap = float(abs(qn.compare(theory, runs).m).max())
    claim(f"{figure}: theory follows simulation", f"m within {gap:.1f} standard errors", gap < 4)


descent, steps = qn.optim.GD(0.01), size(500, 10_000)
results = [result for m in (0.5, 0.65, 0.8) for result in both(descent, 2, steps, m, 1e-2)]
qn.plot(*results, quantities="m", ax=axes[0]).set_title("2.4.1a GD")
agreement("2.4.1a", *results[:2])

start, steps = qn.Init(overlap=0.5), size(3000, 100_000)
options = {"d": SIZE["d"], "seeds": size(12, 50), "per_seed": True, "fixed_data": True}
runs = qn.simulate.training(PROBLEM, descent, 2, steps, start, stop_below=1e-7, **options)
axes[1].semilogx(runs.time[1:], runs.m[:, 1:].T, color="0.4", linewidth=0.7)
axes[1].set(title="2.4.1b one dataset, many starts", xlabel="time", ylabel="overlap $m$")
low, high = float(runs.m[:, -1].min()), float(runs.m[:, -1].max())
claim(
    "2.4.1b: starts stall at many heights", f"m ends from {low:.2f} to {high:.2f}", high - low > 0.1
)

optimizers = {"2.4.4a": qn.optim.PersistentSGD(0.01, 0.6, 2), "2.4.4b": qn.optim.Langevin(0.01, 1)}
for ax, (figure, optimizer) in zip(axes[2:], optimizers.items(), strict=True):
    theory, runs = both(optimizer, 3, 200, 0.7, 2e-3)
    qn.plot(theory, runs, quantities="m", ax=ax).set_title(f"{figure} {type(optimizer).__name__}")
    agreement(figure, theory, runs)
save(__file__)
