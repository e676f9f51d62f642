"""Thesis figure 2.4.5: sign retrieval from a random start at α = 2.5."""

from common import claim, panels, save, size
from retrieval import LEVEL, draw_averages, recovers_most, train
from scipy.stats import mannwhitneyu

import quenched as qn


def runs(optimizer, sizes):
    return {d: train(optimizer, size(20, 100), 2.5, 0, d) for d in sizes}


published = 100, 500, 1000, 2500
descent = runs(qn.optim.GD(0.01), size((100, 400), published))
persistent = runs(qn.optim.PersistentSGD(0.01, 0.5, 2), size((100,), published))
cases = {f"GD, d = {d}": each for d, each in descent.items()}
cases |= {f"persistent, d = {d}": each for d, each in persistent.items()}
draw_averages(panels(2), "2.4.5", cases, "median")
save(__file__)

pair = {"GD": descent[max(persistent)], "persistent": persistent[max(persistent)]}
claim("2.4.5: persistent SGD recovers where GD sticks", *recovers_most("persistent", pair))
small, large = (descent[d].m.isel(step=-1) for d in (min(descent), max(descent)))
p = mannwhitneyu(small, large, alternative="greater").pvalue
ours = f"median m {small.median():.2f}, then {large.median():.2f}; p = {p:.1g}"
claim("2.4.5: GD sticks lower as d grows", ours, p < LEVEL)
