"""The Hopfield phase diagram, retrieval in real networks, and the mixture of three patterns."""

import numpy as np
from common import claim, panels, save, size
from matplotlib.colors import ListedColormap

import quenched as qn
from quenched import classic

left, middle, right = panels(3)
count = size(120, 400)
diagram = classic.hopfield(np.linspace(0, 0.16, count), np.linspace(0, 1.5, count))
regions = (diagram.phase != "paramagnet").astype(int) + (diagram.m > 0) * (2 - diagram.metastable)
colours = ListedColormap(["#f2f2f2", "#f5cfb3", "#b9dcf0", "#6fb1d6"])
left.pcolormesh(diagram.alpha, diagram.temperature, regions.T, cmap=colours)
places = {"paramagnet": (0.01, 1.37), "spin glass": (0.08, 0.8), "retrieval": (0.003, 0.15)}
for name, place in (places | {"metastable": (0.056, 0.15)}).items():
    left.text(*place, name)
left.set(xlabel=r"load $\alpha$", ylabel="temperature")

d = size(1500, 8000)
theory = classic.hopfield(np.linspace(0, 0.18, 400), 0.2)
runs = classic.simulate_hopfield(np.linspace(0.02, 0.18, 9), 0.2, d=d, seeds=4, sweeps=40)
qn.plot(theory, runs, quantities="m", ax=middle, labels=["$T$ = 0.2", ""])
middle.set_xlabel(r"load $\alpha$")

mixture = classic.hopfield_mixture(np.linspace(0, 0.7, 200))
heats = np.linspace(0.1, 0.7, 7)
mixed = classic.simulate_hopfield(0, heats, d=size(20_000, 200_000), seeds=3, mixture=3)
qn.plot(mixture, mixed, quantities="m", ax=right, labels=["three patterns", ""])
critical = float(mixture.critical_temperature)
right.axvline(critical, color="0.5", linestyle=":")
right.set_ylabel("least of the three overlaps")
save(__file__)

claim("Mixtures are stable below T ≈ 0.46", f"{critical:.6f}", abs(critical - 0.46) < 0.005)
kept, lost = mixed.m.values[[3, 4]]
claim(
    "A real mixture survives only below it",
    f"overlap {kept:.2f} at T = 0.4, {lost:.2f} at 0.5",
    kept > 0.4 and lost < 0.1,
)
cold, hot = classic.hopfield(0, [0.99, 1]).m.values
claim(
    "A few patterns are retrieved below T = 1",
    f"m = {cold:.2f} at 0.99, {hot:g} at 1",
    cold > hot == 0,
)
below, above = runs.m.values[[4, 8]]
claim(
    "Retrieval ends at a finite load",
    f"{classic.hopfield_capacity():.7f} at T = 0 and {classic.hopfield_capacity(0.2):.4f} at 0.2, "
    f"where real networks keep an overlap of {below:.2f} at α = 0.1 and {above:.2f} at 0.18",
    below > 0.9 and above < 0.5,
)
