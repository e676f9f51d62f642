"""Built-in links from the teacher's field z = x·W*/√d to a label. Any JAX function also works."""

import jax
import jax.numpy as jnp
from jax import Array

__all__ = ["absolute", "argmax", "linear", "relu", "sign"]


def sign(z: Array) -> Array:
    """+1 where z ≥ 0, and −1 elsewhere."""
    return jnp.where(z >= 0, 1.0, -1.0)


def linear(z: Array) -> Array:
    """z."""
    return z


def absolute(z: Array) -> Array:
    """|z|."""
    return jnp.abs(z)


def relu(z: Array) -> Array:
    """max(z, 0)."""
    return jnp.maximum(z, 0)


def argmax(z: Array) -> Array:
    """The one-hot vector of the largest entry of z: one class per teacher direction."""
    return jax.nn.one_hot(jnp.argmax(z), len(z))
