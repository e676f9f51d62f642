"""Thesis figures 2.4.3 and 2.4.7: how much noise is best for sign retrieval."""

from common import claim, panels, save, size
from retrieval import LEVEL, draw_averages, draw_seeds, recovers_most, sign_test, train

import quenched as qn

PersistentSGD = qn.optim.PersistentSGD
SEEDS = size(16, 250)
axes = panels(3, 3).reshape(3, 3)

# These two differ least, so they get more seeds.
short = {f"τ = {tau}": train(PersistentSGD(0.01, 0.5, tau), size(24, 250)) for tau in (0.05, 1)}
by_time = {label: runs.head(seed=SEEDS) for label, runs in short.items()}
by_time["τ = 50"] = train(PersistentSGD(0.01, 0.5, 50), SEEDS)
by_fraction = {
    "b = 0.05": train(PersistentSGD(size(0.01, 0.0025), 0.05, 1), SEEDS),
    "b = 0.5": by_time["τ = 1"],
    "b = 1": train(qn.optim.GD(0.01), SEEDS),
}
draw_averages(axes[:2, 0], "2.4.3 at τ = 1", by_fraction, "median")
claim("2.4.3: a middling batch does best", *recovers_most("b = 0.5", by_fraction))

draw_averages(axes[:2, 1], "2.4.3 at b = 0.5", by_time, "median")
for ax, (label, runs) in zip(axes[2], by_time.items(), strict=True):
    draw_seeds(ax, f"2.4.7 {label}", runs)
claim("2.4.3, 2.4.7: too little persistence gets trapped", *recovers_most("τ = 1", short))
late, soon = (by_time[label].recovery_time for label in ("τ = 50", "τ = 1"))
p = sign_test(late, soon)
text = f"median time {late.median():.0f} at τ = 50, {soon.median():.0f} at τ = 1; p = {p:.1g}"
claim("2.4.3, 2.4.7: too much delays recovery", text, p < LEVEL)

time = size(200, 1000)
quenches = {
    f"T = {heat}": train(
        qn.optim.Langevin(0.01, lambda step, heat=heat: heat * (step < 70 * time)), SEEDS, time=time
    )
    for heat in (0.03, 1, 10)
}
draw_averages(axes[:2, 2], "2.4.3 Langevin, then a quench", quenches, "median")
claim("2.4.3: a middling temperature does best", *recovers_most("T = 1", quenches))
save(__file__)
