"""The tutorial's hierarchical learning: y = z₁² + sign(z₁z₂z₃) gives up z₁ first."""

import jax.numpy as jnp
import numpy as np
from common import claim, panels, save, size

import quenched as qn

data = qn.data.Teacher(lambda z: z[0] ** 2 + jnp.sign(z.prod()), 3)
overlaps, errors = panels(2)

first, second = qn.thresholds.hierarchy(data)
reduced = [0.2, 0.57, 0.8, 1.1, 1.3, 1.45, 2.4, 2.8, 3.3, 4, 5]
theory = qn.theory.bayes(data, size(reduced, np.linspace(0.1, 5, 50)), "uninformed")
settings = {"d": size(250, 500), "seeds": size(2, 72), "init": "spectral", "damping": 0.3}
runs = qn.simulate.amp(data, [1, 1.8, 4.5], size(40, 100), **settings).isel(iteration=-1)

for name, directions in (("$z_1$", [0]), ("$z_2$ and $z_3$", [1, 2])):
    ours, theirs = (result.m.values[:, directions, directions].mean(1) for result in (theory, runs))
    (line,) = overlaps.plot(theory.alpha, ours, label=name)
    overlaps.plot(runs.alpha, theirs, "o", color=line.get_color(), markerfacecolor="white")
overlaps.plot([first.threshold, second.threshold], [0, 0], "k.", label="thresholds")
overlaps.set(xlabel=r"$\alpha = n/d$", ylabel="overlap $m$")
overlaps.legend(frameon=False)
qn.plot(theory, runs, quantities="test_error", ax=errors, labels=["", ""])
errors.set_xscale("linear")

claim("z₁ is learnt from α ≈ 0.575", f"{first.threshold:.4f}", abs(first.threshold - 0.575) < 1e-3)
holds = abs(second.threshold - np.pi**2 / 4) < 2e-3
claim("z₂ and z₃ follow at π²/4 = 2.467", f"{second.threshold:.4f}", holds)
for name, link, printed, stated in [
    ("z₁z₂z₃ is easy from α ≈ 3.725", jnp.prod, 3.725, 1e-3),
    ("tanh(z₁z₂z₃) is trivial, α = 0", lambda z: jnp.tanh(z.prod()), 0, 0),
    ("sign(z₁z₂z₃) is hard, α = ∞", lambda z: jnp.sign(z.prod()), np.inf, 0),
]:
    found = qn.thresholds.weak_recovery(qn.data.Teacher(link, 3))
    claim(name, f"{found:.3f}", np.isclose(found, printed, rtol=stated))
found = qn.thresholds.weak_recovery(qn.data.Teacher(lambda z: z**3 - 3 * z))
claim("z³ − 3z is learnt at any α > 0", f"{found:g}", found == 0)
save(__file__)
