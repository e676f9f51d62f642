"""Thesis figure 2.4.6: as the rate vanishes SGD becomes GD, and persistent SGD does not."""

import numpy as np
from common import claim, lead, panels, save, size
from retrieval import draw_averages, train

import quenched as qn

RATES, SEEDS, TIME = size((0.01, 0.001), (0.01, 0.001, 0.0005, 0.0001)), size(12, 250), size(5, 100)
axes = panels(2, len(RATES)).reshape(-1, 2)
gaps = {"SGD": [], "persistent": []}
for row, rate in zip(axes, RATES, strict=True):
    # Half the samples give half the gradient, so GD keeps pace at half the rate.
    descent = train(qn.optim.GD(rate / 2), SEEDS, time=TIME / 2)
    cases = {
        "GD, at half speed": descent.assign_coords(time=2 * descent.time),
        "SGD": train(qn.optim.SGD(rate, 0.5), SEEDS, time=TIME),
        "persistent": train(qn.optim.PersistentSGD(rate, 0.5, 1), SEEDS, time=TIME),
    }
    draw_averages(row, f"2.4.6 rate {rate}", cases, "mean")
    for name, found in gaps.items():
        gap = abs(cases[name].m.drop_vars("time") - descent.m.drop_vars("time"))
        found.append(gap.max("step").to_dataset())
save(__file__)

sgd, persistent = ([float(gap.m.mean()) for gap in found] for found in gaps.values())
least = np.min(
    [lead(gaps["SGD"][0], gaps["SGD"][-1], "m"), lead(gaps["persistent"][-1], gaps["SGD"][-1], "m")]
)
ours = (
    f"largest gap in m: SGD {sgd[0]:.3f} → {sgd[-1]:.3f}, "
    f"persistent {persistent[0]:.3f} → {persistent[-1]:.3f} ({least:.0f}σ)"
)
claim("2.4.6: as the rate falls, only SGD collapses onto GD", ours, least > 2)
