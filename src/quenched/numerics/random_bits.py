"""Float32 random numbers inside compiled loops, several times faster than JAX's own."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import ndtri


def random_words(keys: Array, count: int) -> Array:
    """`count` 32-bit words for each row of `keys`, which holds two random words.

    A key sets an arithmetic sequence, which MurmurHash3's finaliser then scrambles.
    """
    words = lax.iota(jnp.uint32, count) * (keys[:, :1] | 1) + keys[:, 1:]
    words = (words ^ (words >> 16)) * jnp.uint32(0x85EBCA6B)
    words = (words ^ (words >> 13)) * jnp.uint32(0xC2B2AE35)
    return jnp.asarray(words ^ (words >> 16))


def uniform(words: Array) -> Array:
    """Numbers strictly between 0 and 1, increasing with the words."""
    return ((words >> 9).astype(jnp.int32).astype(jnp.float32) + 0.5) * 2.0**-23


def normal(words: Array) -> Array:
    """The standard normal quantile of `uniform(words)`, to about 1e-5."""
    level = uniform(words)
    depth = jnp.sqrt(1 - jnp.log(4 * level * (1 - level))) - 2.5
    # Two short chains of products, which the processor overlaps, in place of one long one.
    odd, even = (_horner(_quantile_polynomial()[k::2], depth * depth) for k in (0, 1))
    return (2 * level - 1) * (odd * depth + even)


def _horner(coefficients: list[float], x: Array) -> Array:
    total = coefficients[0] * x + coefficients[1]
    for coefficient in coefficients[2:]:
        total = total * x + coefficient
    return total


@functools.cache
def _quantile_polynomial() -> list[float]:
    """Φ⁻¹(u)/(2u − 1) is smooth and nearly linear in √(1 − ln 4u(1 − u)): fit it there."""
    depth = 2.52 + 1.52 * np.polynomial.chebyshev.chebpts1(64)
    centred = np.sqrt(-np.expm1(1 - depth**2))
    return list(np.polyfit(depth - 2.5, ndtri((1 + centred) / 2) / centred, 11).tolist())
