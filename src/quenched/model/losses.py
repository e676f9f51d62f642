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
    """$(f - y)^2/2$.

    Parameters
    ----------
    output, label
        $f$ and $y$: numbers, or vectors, whose entries' losses are summed.

    Returns
    -------
    jax.Array
        The loss of one sample.

    Examples
    --------
    >>> float(qn.losses.square(3.0, 1.0))
    2.0
    """
    return jnp.sum((output - label) ** 2) / 2


def logistic(output: Array, label: Array) -> Array:
    r"""$\ln(1 + e^{-yf})$.

    Parameters
    ----------
    output, label
        $f$, and $y = \pm 1$.

    Returns
    -------
    jax.Array
        The loss of one sample.

    Examples
    --------
    >>> round(float(qn.losses.logistic(0.0, 1.0)), 4)
    0.6931
    """
    return _softplus(-label * output)


@jax.custom_jvp
def _softplus(x: Array) -> Array:
    small = jnp.exp(-jnp.abs(x))
    if small.dtype != jnp.float32:
        return jnp.maximum(x, 0) + jnp.log1p(small)
    # ln(1 + s) = 2 artanh(s/(2 + s)). In float32 its series is exact, and faster than XLA's log1p.
    ratio = small / (2 + small)
    series: Array | float = 2 / 13
    for power in range(11, 0, -2):
        series = series * ratio**2 + 2 / power
    return jnp.maximum(x, 0) + ratio * series


@jax.custom_jvp
def _sigmoid(x: Array) -> Array:
    # The compiler shares this exponential with the loss's own.
    small = jnp.exp(-jnp.abs(x))
    return jnp.where(x > 0, 1, small) / (1 + small)


_softplus.defjvps(lambda tangent, _, x: tangent * _sigmoid(x))
_sigmoid.defjvps(lambda tangent, value, x: tangent * value * _sigmoid(-x))


def hinge(output: Array, label: Array) -> Array:
    r"""$\max(0, 1 - yf)$, the loss of a support vector machine.

    Parameters
    ----------
    output, label
        $f$, and $y = \pm 1$.

    Returns
    -------
    jax.Array
        The loss of one sample.

    Examples
    --------
    >>> float(qn.losses.hinge(0.5, -1.0))
    1.5
    """
    return jnp.maximum(1 - label * output, 0)


def squared_hinge(output: Array, label: Array) -> Array:
    r"""$\max(0, 1 - yf)^2/2$.

    Parameters
    ----------
    output, label
        $f$, and $y = \pm 1$.

    Returns
    -------
    jax.Array
        The loss of one sample.

    Examples
    --------
    >>> float(qn.losses.squared_hinge(1.0, -1.0))
    2.0
    """
    return hinge(output, label) ** 2 / 2


def cross_entropy(output: Array, label: Array) -> Array:
    r"""$-\sum_k y_k \ln \mathrm{softmax}(f)_k$.

    Parameters
    ----------
    output, label
        $f$, with one entry for each class, and the one-hot $y$.

    Returns
    -------
    jax.Array
        The loss of one sample.

    Examples
    --------
    >>> import numpy as np
    >>> round(float(qn.losses.cross_entropy(np.zeros(3), np.eye(3)[0])), 4)
    1.0986
    """
    return -jnp.sum(label * jax.nn.log_softmax(output))


def absolute(output: Array, label: Array) -> Array:
    """$|f - y|$.

    Parameters
    ----------
    output, label
        $f$ and $y$: numbers, or vectors, whose entries' losses are summed.

    Returns
    -------
    jax.Array
        The loss of one sample.

    Examples
    --------
    >>> float(qn.losses.absolute(3.0, 1.0))
    2.0
    """
    return jnp.sum(jnp.abs(output - label))


def intensity(output: Array, label: Array) -> Array:
    """$(f^2 - y^2)^2/4$, the loss of sign retrieval.

    It is not convex, and at any fixed learning rate samples with $y^2$ above about 1/rate are
    unstable.

    Parameters
    ----------
    output, label
        $f$ and $y$: numbers, or vectors, whose entries' losses are summed.

    Returns
    -------
    jax.Array
        The loss of one sample.

    Examples
    --------
    >>> float(qn.losses.intensity(-2.0, 2.0))
    0.0
    """
    return jnp.sum((output**2 - label**2) ** 2) / 4


def _huber(output: Array, label: Array, delta: float) -> Array:
    size = jnp.abs(output - label)
    return jnp.sum(jnp.where(size <= delta, (output - label) ** 2 / 2, delta * (size - delta / 2)))


class huber(Noun):
    r"""$r^2/2$ where $|r| \le \delta$, and $\delta(|r| - \delta/2)$ beyond, with $r = f - y$.

    Parameters
    ----------
    delta
        δ, above 0. `tune` and `sweep` reach it as "loss.delta".

    Examples
    --------
    >>> float(qn.losses.huber(delta=1.0)(3.0, 0.0))
    2.5
    """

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
