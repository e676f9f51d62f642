"""Posterior sums for a real label of several fields, however small its noise.

In the whitened field u there are two kinds of points: scattered Gaussian ones, and where
lines along each axis cross the surface link = label − ε, with ε drawn from the noise. The first
suits wide noise and the crossings narrow noise or none. They are weighted by multiple importance
sampling with the power heuristic (Veach and Guibas), which also mutes lines that graze the surface.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from quenched.numerics.compilation import fused_kernel
from quenched.numerics.gaussians import LOG_ROOT_TWO_PI
from quenched.posterior.labels import LabelLaw

WIDENING = 1.4
_SCAN = 5.5 * np.sinh(1.5 * np.linspace(-1, 1, 24)) / np.sinh(1.5)
_CROSSINGS = 3
_HALVINGS = 8


@fused_kernel
def level_set_sums(
    law: LabelLaw, points: Array, rule: tuple[Array, Array], blocks: Array, root: Array
) -> Array:
    """Posterior sums of 1, u and uuᵀ. Rows of a block are label, plateau flag and ω."""
    r, lines = len(root), rule[1].shape[1]

    def of_block(block: tuple[Array, Array]) -> Array:
        table, copy = block
        labels, on_plateau = table[0, :, None], table[1, :, None] > 0

        def link(u: list[Array]) -> Array:
            """Each entry of u broadcasts against (sample, point)."""
            z = [table[2 + i, :, None] + sum(root[i, j] * u[j] for j in range(r)) for i in range(r)]
            return law.clean(jnp.stack(z).reshape(r, -1)).reshape(z[0].shape)

        def rates(u: list[Array]) -> list[Array]:
            """The density of crossings along each axis, over that of the posterior."""
            found = []
            for k in range(r if lines else 0):
                tangent = [jnp.full_like(part, j == k) for j, part in enumerate(u)]
                slope = jnp.nan_to_num(jax.jvp(link, (u,), (tangent,))[1])
                found.append(lines * jnp.abs(slope) * jnp.exp(u[k] ** 2 / 2 + LOG_ROOT_TWO_PI))
            return found

        def point_rate(u: list[Array]) -> Array:
            norms = sum(part**2 for part in u)
            return points.shape[-1] * jnp.exp(norms * (1 - WIDENING**-2) / 2) / WIDENING**r

        scattered = list(points[copy])
        clean = link(scattered)
        weights = jnp.where(on_plateau & (clean == labels), 1 / point_rate(scattered), 0)
        if law.added.spread_out:
            likelihood = jnp.exp(law.log_likelihood(labels, clean))
            own = point_rate(scattered)
            total = own**2 + sum((likelihood * rate) ** 2 for rate in rates(scattered))
            weights = jnp.where(on_plateau, weights, likelihood * own / total)
        sums = _sums(weights, scattered)
        across, noise = list(rule[0][copy]), rule[1][copy]
        for k in range(r if lines else 0):

            def along(t: Array, k: int = k) -> list[Array]:
                return [*across[:k], t, *across[k:]]

            t, valid = _crossings(lambda t: link(along(t)) + noise - labels, lines)
            at = rates(along(t))
            total = sum(rate**2 for rate in at) + jnp.zeros_like(t)
            if law.added.spread_out:
                likelihood = jnp.exp(law.log_likelihood(noise, jnp.zeros_like(noise)))
                total += jnp.where(noise == 0, 0, (point_rate(along(t)) / likelihood) ** 2)
            weights = jnp.where(valid & ~on_plateau & (total > 0), at[k] / total, 0)
            sums += _sums(weights, along(t)).sum(axis=0)
        return sums

    return jnp.asarray(jax.lax.map(of_block, (blocks, jnp.arange(len(blocks)) % len(points))))


def _sums(weights: Array, u: list[Array]) -> Array:
    powers = [jnp.ones(()), *u, *(a * b for a in u for b in u)]
    return jnp.stack([jnp.sum(weights * power, axis=-1) for power in powers], axis=-1)


def _crossings(gap: Callable[[Array], Array], lines: int) -> tuple[Array, Array]:
    """The first few zeros of `gap`, as (crossing, sample, line), and which of them are real."""
    # Staggered scans let some lines catch a pair of zeros that is closer than a step.
    scan = jnp.asarray(_SCAN[:, None] + 0.33 * ((np.arange(lines) * 0.618034) % 1 - 0.5))
    rank = jnp.arange(1, _CROSSINGS + 1)[:, None, None]

    def step(state: tuple[Array, ...], ends: Array) -> tuple[tuple[Array, ...], None]:
        above, count, low, high = state
        now = gap(ends[1]) > 0
        count = count + (now != above)
        new = (now != above) & (count == rank)
        return (now, count, jnp.where(new, ends[0], low), jnp.where(new, ends[1], high)), None

    first = gap(scan[0]) > 0
    blank = jnp.zeros((_CROSSINGS, *first.shape))
    state: tuple[Array, ...] = first, jnp.zeros(first.shape, int), blank, blank
    _, count, low, high = jax.lax.scan(step, state, jnp.stack([scan[:-1], scan[1:]], axis=1))[0]
    starts_above = first ^ (rank % 2 == 0)

    def halve(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        later = (gap(middle) > 0) == starts_above
        return jnp.where(later, middle, ends[0]), jnp.where(later, ends[1], middle)

    low, high = jax.lax.fori_loop(0, _HALVINGS, halve, (low, high))
    before, after = gap(low), gap(high)
    t = low + (high - low) * before / jnp.where(before == after, 1, before - after)
    # At a jump of the link the gap changes sign without passing through zero.
    slope = jax.jvp(gap, (t,), (jnp.ones_like(t),))[1]
    return t, (count >= rank) & (jnp.abs(after - before) <= 3 * jnp.abs(slope) * (high - low))
