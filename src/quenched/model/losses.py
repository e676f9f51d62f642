"""Built-in losses `(output, label) -> scalar`. Any JAX function of that form also works."""

import functools
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from quenched.model.noun import Noun

__all__ = [
    "absolute",
    "cross_entropy",
    "hinge",
    "huber",
    "intensity",
    "logistic",
    "square",
    "squared_hinge",
]


def square(output: Array, label: Array) -> Array:
    """(output − label)²/2, summed over classes."""
    return jnp.sum((output - label) ** 2) / 2


def logistic(output: Array, label: Array) -> Array:
    """ln(1 + exp(−label·output)), for labels ±1."""
    return _softplus(-label * output)


@jax.custom_jvp
def _softplus(x: Array) -> Array:
    small = jnp.exp(-jnp.abs(x))
    if small.dtype != jnp.float32:
        return jnp.maximum(x, 0) + jnp.log1p(small)
    # ln(1 + s) = 2 artanh(s/(2 + s)). In float32 its series is exact, and faster than XLA's log1p.
    ratio = small / (2 + small)
    series = functools.reduce(
        lambda total, k: total * ratio**2 + 2 / k, range(13, 0, -2), 0 * ratio
    )
    return jnp.maximum(x, 0) + ratio * series


# One exponential for the slope, where differentiating the expression above takes three.
_softplus.defjvps(lambda tangent, _, x: tangent * jax.nn.sigmoid(x))


def hinge(output: Array, label: Array) -> Array:
    """max(0, 1 − label·output), for labels ±1."""
    return jnp.maximum(1 - label * output, 0)


def squared_hinge(output: Array, label: Array) -> Array:
    """max(0, 1 − label·output)²/2, for labels ±1."""
    return hinge(output, label) ** 2 / 2


def cross_entropy(output: Array, label: Array) -> Array:
    """−Σ label·ln softmax(output), for one-hot labels."""
    return -jnp.sum(label * jax.nn.log_softmax(output))


def absolute(output: Array, label: Array) -> Array:
    """|output − label|, summed over classes."""
    return jnp.sum(jnp.abs(output - label))


def intensity(output: Array, label: Array) -> Array:
    """(output² − label²)²/4, the loss of sign retrieval."""
    return jnp.sum((output**2 - label**2) ** 2) / 4


def _huber(output: Array, label: Array, delta: float) -> Array:
    size = jnp.abs(output - label)
    return jnp.sum(jnp.where(size <= delta, (output - label) ** 2 / 2, delta * (size - delta / 2)))


class huber(Noun):
    """r²/2 where |r| ≤ delta, and delta·(|r| − delta/2) beyond, with r = output − label."""

    delta: float
    _numbers: ClassVar[tuple[str, ...]] = ("delta",)

    def __post_init__(self) -> None:
        self._check_number("delta", above=0)

    def __call__(self, output: Array, label: Array) -> Array:
        return _huber(output, label, self.delta)

    def as_partial(self) -> functools.partial[Array]:
        # With an array of deltas only the shape of the program matters: verbs select one first.
        delta = self.delta if isinstance(self.delta, float) else self.delta[0]
        return functools.partial(_huber, delta=delta)


LABELS_NEEDED = {
    logistic: "binary",
    hinge: "binary",
    squared_hinge: "binary",
    cross_entropy: "classes",
}
