"""Thesis figure 2.4.2: GD, SGD and persistent SGD on sign retrieval."""

from common import claim, panels, save, size
from retrieval import draw_averages, draw_seeds, recovers_most, train

import quenched as qn

GD, SGD, PersistentSGD = qn.optim.GD, qn.optim.SGD, qn.optim.PersistentSGD
axes = panels(3, 2)

optimizers = {"GD": GD(0.01), "SGD": SGD(0.01, 0.5), "persistent": PersistentSGD(0.01, 0.5, 1)}
cases = {name: train(optimizer, size(20, 500)) for name, optimizer in optimizers.items()}
draw_averages(axes, "2.4.2a", cases, "mean")
for ax, (name, runs) in zip(axes[3:], cases.items(), strict=True):
    draw_seeds(ax, f"2.4.2b {name}", runs)
    axes[2].semilogx(runs.time, (runs.recovery_time <= runs.time).mean("seed"))
axes[2].set(xlabel="time", ylabel="share of seeds recovered", ylim=(-0.03, 1.03))
claim("2.4.2: persistent SGD recovers most often", *recovers_most("persistent", cases))
save(__file__)
