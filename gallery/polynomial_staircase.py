"""With n ~ d^κ samples, a kernel learns the part of its target of degree at most κ."""

import jax.numpy as jnp
import numpy as np
from common import claim, panels, save, size

import quenched as qn

RIDGE = 1e-3


def target(z):
    """Hermite polynomials of degrees 1, 2 and 3, each of unit power."""
    return z + (z**2 - 1) / 2**0.5 + (z**3 - 3 * z) / 6**0.5


def curve(d, n):
    return qn.theory.kernel_ridge(qn.kernels.DotProduct(jnp.exp, d), target, n, RIDGE)


left, right = panels(2)
d = size(30, 50)
sizes = np.geomspace(4, size(1500, 6000), 9)
runs = qn.simulate.kernel_ridge(qn.kernels.DotProduct(jnp.exp, d), target, sizes, RIDGE, seeds=12)
qn.plot(curve(d, np.geomspace(3, d**3.5, 100)), runs, quantities="test_mse", ax=left)

kappas = np.linspace(0.3, 3.7, 200)
for dimension in (30, 300, 10_000):
    error = curve(dimension, dimension**kappas).test_mse
    right.plot(kappas, error, label=f"$d$ = {dimension:,}")
right.step([0.3, 1, 2, 3, 3.7], [3, 2, 1, 0, 0], "k:", where="post", label=r"$d \to \infty$")
right.set(xlabel=r"$\kappa = \ln n / \ln d$", ylabel="test MSE")
right.spines[["top", "right"]].set_visible(False)
right.legend(frameon=False, fontsize="small")
save(__file__)

plateaus = {d: curve(d, d ** np.array([0.5, 1.5, 2.5])).test_mse for d in (10**4, 10**6)}
claim(
    "As d → ∞ the error is the power above degree κ: 3, 2, 1 at κ = 0.5, 1.5, 2.5",
    "; ".join(f"{errors.values.round(3).tolist()} at d = {d:,}" for d, errors in plateaus.items()),
    np.allclose(plateaus[10**6], [3, 2, 1], atol=0.05),
)
linear = float(curve(10_000, 100 * 10_000).test_mse)
claim(
    "With n proportional to d, at best the linear part is learnt: the error stays at 2",
    f"{linear:.3f} at n = 100·d and d = 10,000",
    abs(linear - 2) < 0.05,
)
gap = float(abs(qn.compare(curve(d, sizes), runs).test_mse).max())
claim(f"Real kernel fits at d = {d} follow the curve", f"within {gap:.1f} standard errors", gap < 4)
