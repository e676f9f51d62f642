"""The data term of a convex fit: the loss of each sample, or a smooth envelope if it has kinks."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from quenched.numerics.compilation import padded, padded_size
from quenched.numerics.functions import Staged
from quenched.support.checks import Floats


class Slopes(NamedTuple):
    """Derivatives of the data term in the preactivations."""

    first: Floats
    """(sample, unit)"""
    second: Floats
    """(sample, unit, unit)"""


class DataTerm:
    def __init__(self, loss: Staged, labels: Floats) -> None:
        self.count = len(labels)
        self._size = padded_size(self.count, 1024)
        self._loss, self._labels = jax.device_put((loss, padded(labels, self._size)))

    def slopes(self, h: Floats) -> Slopes:
        parts = _slopes(self._loss, padded(h, self._size), self._labels)
        return Slopes(*(np.asarray(part)[: self.count] for part in parts))

    def envelope_slopes(self, h: Floats, softness: float) -> Slopes:
        """Those of min over η of loss(η) + (η − h)²/(2·softness), for a sum over the units."""
        parts = _envelope_slopes(self._loss, padded(h, self._size), self._labels, softness)
        return Slopes(*(np.asarray(part)[: self.count] for part in parts))


def _gradient(loss: Staged, h: Array, label: Array) -> Array:
    return jnp.asarray(
        jax.grad(lambda h: jnp.asarray(loss(h.reshape(label.shape), label), float))(h)
    )


@jax.jit
def _slopes(loss: Staged, h: Array, labels: Array) -> tuple[Array, Array]:
    first = jax.vmap(_gradient, (None, 0, 0))(loss, h, labels)
    second = jax.vmap(jax.jacrev(_gradient, 1), (None, 0, 0))(loss, h, labels)
    return first, jnp.where(jnp.isfinite(second), second, 0)


@jax.jit
def _envelope_slopes(loss: Staged, h: Array, labels: Array, softness: Array) -> tuple[Array, Array]:
    def slope(eta: Array) -> Array:
        return jax.vmap(_gradient, (None, 0, 0))(loss, eta, labels)

    def halve(bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = (low + high) / 2
        above = middle + softness * slope(middle) > h
        return jnp.where(above, low, middle), jnp.where(above, middle, high)

    def is_wide(bracket: tuple[Array, Array]) -> Array:
        low, high = bracket
        return jnp.any(high - low > 1e-15 * (1 + jnp.abs(low)))

    reach = 1e-9 + softness * jnp.maximum(jnp.abs(slope(h - 1e-9)), jnp.abs(slope(h + 1e-9)))
    eta = jax.lax.while_loop(is_wide, halve, (h - reach, h + reach))[0]
    margin = 1e-14 * (1 + jnp.abs(eta))
    left, right = slope(eta - margin), slope(eta + margin)
    curvature = jnp.diagonal(_slopes(loss, eta + margin, labels)[1], axis1=1, axis2=2)
    at_kink = right - left > 10 * margin * curvature + 1e-10 * jnp.abs(right)
    second = jnp.where(at_kink, 1 / softness, curvature / (1 + softness * curvature))
    return jnp.clip((h - eta) / softness, left, right), second[..., None] * jnp.eye(h.shape[1])
