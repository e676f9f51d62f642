"""A Gaussian matrix B = Z/√d at d → ∞, revealed only along the vectors that it is applied to.

Sample vectors hold N particles in float32, with ⟨g, g'⟩ = mean(g·g'). Weight vectors are float64
coordinates in an abstract orthonormal frame. Every shape is static: a slot is free if its weight
vector is zero, whatever stale sample vector it still holds.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

# Gram–Schmidt needs a second pass once less than this share of a squared norm survives the first.
_SAFE_SHARE = 0.4
_FLOAT32_GRAM_NOISE = 1e-6
_SMALLEST_PIVOT = 1e-3
_SMALLEST_SINGULAR_VALUE = 1e-13
_TINY = 1e-60


class Revealed(NamedTuple):
    """Orthonormal rows with their images: y = B e and f = Bᵀ v."""

    e: Array
    y: Array
    v: Array
    f: Array


class Settings(NamedTuple):
    alpha: Array
    resolution: Array
    """A vector joins a basis if this share of its norm is new."""
    crowding: Array
    """1 to shrink fresh noise by the room that the bases take up, as in a real matrix of N rows.

    That offsets the chance overlaps of pseudo-random vectors. Sobol vectors have none, so 0 then.
    """


def inner(rows: Array, basis: Array) -> Array:
    """⟨rows[i], basis[j]⟩ in float64."""
    # XLA's matrix–vector product is several times faster than its product with a thin matrix.
    products = jnp.stack([basis @ row for row in rows]) if len(rows) <= 4 else (basis @ rows.T).T
    return products.astype(float) / rows.shape[1]


def combine(coefficients: Array, basis: Array) -> Array:
    """coefficients @ basis, in the precision of the basis."""
    coefficients = coefficients.astype(basis.dtype)
    if len(basis) <= 4:
        return jnp.asarray(sum(coefficients[:, k, None] * row for k, row in enumerate(basis)))
    return (coefficients[0] @ basis)[None] if len(coefficients) == 1 else coefficients @ basis


def factorise(gram: Array, floor: Array) -> tuple[Array, Array]:
    """(L, W) with gram ≈ L Lᵀ, such that W @ vectors is orthonormal and vectors ≈ L @ that.

    A vector whose squared residual is at most its `floor` gets a zero row in W.
    """
    size = len(gram)
    index = jnp.arange(size)

    def eliminate(k: int | Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        rest, lower, whitener = state
        pivot = rest[k, k]
        scale = jnp.where(pivot > floor[k], lax.rsqrt(jnp.maximum(pivot, _TINY)), 0)
        column, row = jnp.where(index >= k, rest[k] * scale, 0), whitener[k] * scale
        whitener = jnp.where(index[:, None] == k, row, whitener - jnp.outer(column, row))
        return (
            rest - jnp.outer(column, column),
            jnp.where(index == k, column[:, None], lower),
            whitener,
        )

    state = gram, jnp.zeros_like(gram), jnp.eye(size)
    if size > 2:
        state = lax.fori_loop(0, size, eliminate, state)
    else:
        for k in range(size):
            state = eliminate(k, state)
    return state[1], state[2]


def forward(
    known: Revealed, u: Array, normals: Array, slot: Array, settings: Settings
) -> tuple[Revealed, Array, Array]:
    """B u for each row of `u`, and the coordinates of `u` in the rows `e`.

    What is new in `u`, unless it is below the resolution, is stored from `slot` on.
    """
    (count, particles), (alpha, resolution, crowding) = normals.shape, settings
    old = u @ known.e.T
    rest = u - old @ known.e
    missed = rest @ known.e.T
    old, rest = old + missed, rest - missed @ known.e
    new, whitener = factorise(rest @ rest.T, resolution**2 * jnp.sum(u * u, axis=1) + _TINY)
    e = whitener @ rest
    h = combine(old, known.y)

    # The noise is made exactly orthogonal to every v and to h, and given its exact variance.
    pair = jnp.concatenate([h, normals])
    along_v = jnp.concatenate([(u - rest) @ known.f.T / alpha, _along_v(normals, known)])
    gram = inner(pair, pair)
    _, whitener = factorise(gram - along_v @ along_v.T, 1e-4 * jnp.diag(gram) + _TINY)
    variance = 1 - crowding * _rank(known.f) / particles
    mix = whitener[count:] * jnp.where(jnp.diag(new) > 0, jnp.sqrt(variance), 0)[:, None]
    y = combine(mix, pair) + combine(e @ known.f.T / alpha - mix @ along_v, known.v)

    known = known._replace(e=_store(known.e, e, slot), y=_store(known.y, y, slot))
    return known, h + combine(new, y), _store(old.T, new.T, slot).T


def backward(
    known: Revealed, g: Array, axes: Array, slot: Array, settings: Settings
) -> tuple[Revealed, Array, Array]:
    """Bᵀ g for each row of `g`, and the coordinates of `g` in the rows `v`.

    `axes` are unit weight vectors that nothing has touched yet, one for each row.
    """
    (count, particles), (alpha, resolution, crowding) = g.shape, settings
    old = _along_v(g, known)
    rest = g - combine(old, known.v)
    gram = inner(rest, rest)
    norm2 = jnp.diag(gram) + jnp.sum(old * old, axis=1)
    # The shift keeps this pass from deciding the rank, which float32 cannot do in one go.
    shift = _FLOAT32_GRAM_NOISE * jnp.diag(gram) + resolution**2 / _SMALLEST_PIVOT * norm2 + _TINY
    new, whitener = factorise(gram + jnp.diag(shift), jnp.zeros(count))
    rough = combine(whitener, rest)

    def second_pass() -> tuple[Array, Array, Array]:
        missed = _along_v(rough, known)
        gram = inner(rough, rough) - missed @ missed.T
        lower, whitener = factorise(gram, jnp.full(count, _SMALLEST_PIVOT))
        v = combine(whitener, rough - combine(missed, known.v))
        return v, old + new @ missed, new @ lower

    clean = jnp.all(jnp.diag(new) ** 2 > _SAFE_SHARE * norm2 + 2 * shift)
    v, old, new = lax.cond(clean, lambda: (rough, old, new), second_pass)

    variance = alpha * jnp.maximum(1 - crowding * alpha * _rank(known.e) / particles, 0)
    fresh = jnp.where(jnp.diag(new) > 0, jnp.sqrt(variance), 0)[:, None] * axes
    f = alpha * inner(v, known.y) @ known.e + fresh
    known = known._replace(v=_store(known.v, v, slot), f=_store(known.f, f, slot))
    coordinates = _store(old.T, new.T, slot).T
    return known, coordinates @ known.f, coordinates


def compress(known: Revealed, keep: Array) -> tuple[Revealed, Array]:
    """Free the last slots, keeping the span of some rows; return those in the new coordinates.

    keep[0] holds coordinates in the rows `e`, and keep[1] in the rows `v`.
    """
    # One SVD each: JAX spreads a batch of them over its own threads and blocks on them, which
    # deadlocks once every one of those threads is running a scramble.
    spans = jnp.stack([_span(keep[0], known.e), _span(keep[1], known.f)])
    freed = keep.shape[2] - keep.shape[1]

    def rotate(span: Array, rows: Array) -> Array:
        if rows.dtype == span.dtype:
            return jnp.pad(span @ rows, ((0, freed), (0, 0)))
        return _store(rows, span.astype(rows.dtype) @ rows, 0)

    rotated = Revealed(*map(rotate, (spans[0], spans[0], spans[1], spans[1]), known))
    return rotated, jnp.pad(keep @ spans.swapaxes(1, 2), ((0, 0), (0, 0), (0, freed)))


def _span(rows: Array, slots: Array) -> Array:
    """Orthonormal coordinates of what to keep: every slot in use if they fit, else of `rows`."""

    def everything() -> Array:
        used = jnp.any(slots != 0, axis=1)
        return ((jnp.cumsum(used) == jnp.arange(1, len(rows) + 1)[:, None]) & used).astype(float)

    def of_rows() -> Array:
        unit = rows / jnp.maximum(jnp.linalg.norm(rows, axis=1, keepdims=True), _TINY)
        finite = jnp.nan_to_num(unit, posinf=0, neginf=0)
        _, sizes, directions = jnp.linalg.svd(finite, full_matrices=False)
        return jnp.where(sizes[:, None] > _SMALLEST_SINGULAR_VALUE, directions, 0)

    return jnp.asarray(lax.cond(_rank(slots) <= len(rows), everything, of_rows))


def _along_v(rows: Array, known: Revealed) -> Array:
    return jnp.where(jnp.any(known.f != 0, axis=1), inner(rows, known.v), 0)


def _rank(rows: Array) -> Array:
    return jnp.sum(jnp.any(rows != 0, axis=1))


def _store(rows: Array, new: Array, slot: Array | int) -> Array:
    return lax.dynamic_update_slice_in_dim(rows, new, slot, axis=0)
