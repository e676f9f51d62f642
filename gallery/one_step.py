"""One large step learns one direction from n ~ d samples, and needs n ~ d² for a second."""

import jax
import jax.numpy as jnp
import numpy as np
from common import claim, panels, save, size

import quenched as qn


def link(z):
    """Linear in the first direction, and only quadratic in the second."""
    return z[0] + (z[0] ** 2 - 1) / 2 + (z[1] ** 2 - 1) / 2


setting = qn.data.Teacher(link, 2), jax.nn.relu, 1.0
left, middle, right = panels(3)
alphas = [1, 2, 4, 8, 12, 16, 24]
theory = qn.theory.one_step(*setting, 0.5, np.linspace(0.5, 24, 95))
runs = qn.simulate.one_step(*setting, 0.5, alphas, d=size(150, 1000), seeds=6)
qn.plot(theory, runs, quantities="cosine", ax=left)

qn.plot(theory, runs, quantities="random_features_test_mse", ax=middle, labels=["no step", ""])
middle.errorbar(alphas, runs.test_mse, runs.test_mse_stderr, fmt="o-", ms=3.5, color="#D55E00")
middle.plot(theory.alpha, theory.test_mse_bound, "k:")
middle.text(13, 0.85, "after the step", color="#D55E00")
middle.text(1, 0.34, "bound")
middle.set(ylabel="test MSE", ylim=(0, 2.5))

ratios, second = np.array([1 / 16, 1 / 4, 1, 4]), {}
for d in size((32, 64, 128), (64, 128, 256, 512)):
    wide = qn.simulate.one_step(*setting, 3.0, ratios * d, d=d, seeds=4).isel(direction=1)
    second[d] = wide.specialisation.values
    right.errorbar(
        ratios, second[d], wide.specialisation_stderr, fmt="o-", ms=3.5, label=f"$d$ = {d}"
    )
right.set(xscale="log", xlabel="$n/d^2$", ylabel="specialisation along direction 1")
right.spines[["top", "right"]].set_visible(False)
right.legend(frameon=False, fontsize="small")
save(__file__)

examples = [(qn.links.linear, 1), (jnp.tanh, 1), (jnp.square, 1), (jnp.prod, 2), (jnp.prod, 5)]
leaps = [qn.hermite.leap_index(*example) for example in examples]
claim("Leap indices of z, tanh z, z², z₁z₂, z₁⋯z₅: 1, 1, 2, 2, 5", leaps, leaps == [1, 1, 2, 2, 5])
easy = qn.hermite.report(lambda z: jnp.sum(jnp.cumprod(z)), 3)
hard = qn.hermite.report(jnp.prod, 3)
claim(
    "z₁ + z₁z₂ + z₁z₂z₃ is a staircase, and z₁z₂z₃ is not",
    f"leaps {easy.leap.values.tolist()} and {hard.leap.values.tolist()}",
    easy.is_staircase and not hard.is_staircase,
)
last = runs.isel(alpha=-1)
claim(
    "With n ~ d only the averaged direction is learnt",
    f"cosines {last.cosine.values.round(2).tolist()} at n = 24·d",
    last.cosine[0] > 0.5 and abs(last.cosine[1]) < 4 * last.cosine_stderr[1],
)
low, high = min(second), max(second)
at_d, at_d2 = [second[low][1], second[4 * low][0]], [second[low][-1], second[high][-1]]
claim(
    "A second direction needs n ~ d²",
    f"its share as d grows: {at_d[0]:.2f} → {at_d[1]:.2f} at n = {low // 4}·d, "
    f"and {at_d2[0]:.2f} → {at_d2[1]:.2f} at n = 4·d²",
    at_d[1] < at_d[0] / 2 and at_d2[1] > 0.8 * at_d2[0],
)
claim(
    "The error is at least the variance given the learnt subspace",
    f"{float(last.test_mse):.2f} against {float(last.test_mse_bound):.2f}",
    (runs.test_mse > runs.test_mse_bound).all(),
)
claim(
    "Random features learn at best the linear part, which leaves 1; the step does better",
    f"{float(last.random_features_test_mse):.2f} without it, {float(last.test_mse):.2f} with it",
    last.random_features_test_mse > 1 > last.test_mse,
)
