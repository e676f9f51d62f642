"""The Curie–Weiss potential grows two peaks, and the magnet orders, at β = 1."""

import numpy as np
from common import claim, panels, save, size

import quenched as qn
from quenched import classic

left, right = panels(2)
potential = classic.curie_weiss_potential(np.linspace(-1, 1, 401), beta=[0.5, 1, 1.5, 3])
qn.plot(potential, quantities="potential", ax=left)
left.set_xlabel("magnetisation $m$")

d, betas = size(100, 1000), np.linspace(0.1, 2, 14)
runs = classic.simulate_curie_weiss(betas, d=d, seeds=12, sweeps=400)
curves = [classic.curie_weiss(np.linspace(0, 2, 401), d=spins) for spins in (None, d)]
qn.plot(*curves, runs, quantities="m", ax=right, labels=["limit", f"exact sum, $d$ = {d}", ""])
right.set(xlabel=r"$\beta$", ylabel="magnetisation $|m|$")
save(__file__)

below, above = classic.curie_weiss([1, 1.001]).m.values
claim(
    "m* = 0 up to β = 1, and not beyond",
    f"{below:g} at β = 1, {above:.4f} at 1.001",
    below == 0 < above,
)
limit, exact = (float(classic.curie_weiss(1.5, d=spins).free_entropy) for spins in (None, 10**5))
claim(
    "(ln Z)/d tends to the top of the potential",
    f"{exact:.5f} at d = 10⁵ against {limit:.5f}, at β = 1.5",
    abs(exact - limit) < 1e-4,
)
doubled = float(classic.curie_weiss(1.5, coupling=2).free_entropy)
claim(
    "H = −d·J·m², as printed",
    f"that gives {doubled:.5f}; the sum needs −d·J·m²/2",
    abs(doubled - exact) < 1e-4,
)
gap = float(abs(qn.compare(classic.curie_weiss(betas, d=d), runs).m).max())
claim("Glauber dynamics samples the exact sum", f"within {gap:.1f} standard errors", gap < 4)
