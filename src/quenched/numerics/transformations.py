"""Optax's transformations, reached through their `init` and `update` alone."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from quenched.numerics.functions import stage
from quenched.numerics.precision import float64
from quenched.support.errors import UnsupportedError


@jax.tree_util.register_static
@dataclass(frozen=True)
class Transformation:
    """Acts on each row of (learner, weight) arrays. Equal programs share one compilation."""

    fingerprint: str
    rule: Any = field(compare=False)

    def start(self, weights: Any) -> Any:
        return _start(self, weights)

    def step(self, weights: Any, gradient: Any, state: Any) -> tuple[Any, Any]:
        moved, state = _step(self, weights, gradient, state)
        return weights.__array_namespace__().asarray(moved), state


@jax.jit
def _start(transformation: Transformation, weights: Any) -> Any:
    return jax.vmap(transformation.rule.init)(weights)


@jax.jit
def _step(transformation: Transformation, weights: Any, gradient: Any, state: Any) -> Any:
    change, state = jax.vmap(transformation.rule.update)(gradient, state, weights)
    return (weights + change).astype(weights.dtype), state


def is_transformation(value: Any) -> bool:
    return isinstance(value, tuple) and hasattr(value, "init") and hasattr(value, "update")


def compiled(rule: Any) -> Transformation:
    if isinstance(rule, Transformation):
        return rule
    if not is_transformation(rule):
        raise TypeError(f"transformation must be something like optax.rmsprop(0.01), got {rule!r}.")

    def update(gradient: Any, weights: Any) -> Any:
        return rule.update(gradient, rule.init(weights), weights)[0]

    try:
        return Transformation(stage("Optax", update, ((3,), (3,))).program.fingerprint, rule)
    except TypeError as error:
        raise UnsupportedError(
            "The transformation must work from the gradient and the weights alone, with no line "
            f"search or value of the loss. Calling it so gave: {error.__cause__}"
        ) from error


@float64
def require_elementwise(name: str, init: Callable[..., Any], update: Callable[..., Any]) -> None:
    """Raise if a weight's path changes with its place in the vector, or with the other weights."""
    rng, steps = np.random.default_rng(0), 24
    # Norms grow without bound as d → ∞, so a coupling counts however late it sets in.
    scales = np.array([1e-6, 1e-2, 1, 1e3, 1e12])[:, None]
    inputs = rng.standard_normal((2, steps + 1, len(scales), 6)) * scales
    inputs[1, :, :, -2:] = inputs[0, :, :, :2]
    inputs[1, :, :, :-2] *= 5

    def path(values: np.ndarray) -> np.ndarray:
        def advance(now: tuple[Any, Any], step: int) -> Any:
            return update(now[0], values[step + 1], now[1], step, 0.1)

        start = values[0] / scales
        return np.asarray(functools.reduce(advance, range(steps), (start, init(start)))[0] - start)

    with np.errstate(all="ignore"):
        first, second = path(inputs[0])[:, :2], path(inputs[1])[:, -2:]
    if not np.allclose(first, second, rtol=1e-6, atol=1e-14, equal_nan=True):
        raise UnsupportedError(
            f"{name[:60]} couples the weights, as norms, trust ratios and shared noise do, and "
            "the theory needs each weight's update to depend on that weight alone. Use an "
            "element-wise rule, such as optax.clip for clip_by_global_norm, or simulate.training."
        )
