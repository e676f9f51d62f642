"""Gaussian averages of a teacher's label and of an activation, on which one large step depends."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import expit

from quenched.averages.label_noise import added_noise
from quenched.model.noise import AddedNoise, Flip, Logit
from quenched.model.noun import require_single_numbers
from quenched.model.teacher import Teacher
from quenched.numerics.functions import Staged, evaluate, name_of, stage_scalar
from quenched.numerics.hermite import Rows, expand, unexplained_variance
from quenched.numerics.matrices import square_root
from quenched.support import checks
from quenched.support.checks import Floats
from quenched.support.errors import UnsupportedError

_ROWS = 4096


class OneStep(NamedTuple):
    """The checked arguments of `one_step`, and the averages that follow from them."""

    data: Teacher
    activation: Staged
    width_ratio: float
    learning_rate: float
    ridge: float
    mean_slope: float
    """E σ′(ξ)"""
    mean_square_slope: float
    label_variance: float
    correlation: Floats
    """E[label·z], one for each direction."""
    linear_variance: float
    """The variance of the label's best linear fit."""
    bound: float
    """The label's variance given the direction that the step learns."""
    bound_stderr: float


def as_rows(link: Any, directions: int) -> Rows:
    """A staged link on rows of fields, with its outputs as columns."""
    return _in_chunks(lambda z: evaluate(link, z if directions > 1 else z[:, 0]))


def prepare_one_step(
    data: Any, activation: Callable[..., Any], width_ratio: Any, learning_rate: Any, ridge: Any
) -> OneStep:
    _check_teacher(data)
    staged = stage_scalar("activation", activation)
    width_ratio = checks.number("width_ratio", width_ratio, above=0)
    learning_rate = checks.number("learning_rate", learning_rate, at_least=0)
    ridge = checks.number("ridge", ridge, above=0)
    slopes = expand(_in_chunks(lambda h: np.asarray(_slope(staged, h[:, 0]))), 1, 0)
    if slopes.mean_square == 0:
        raise UnsupportedError(
            f"The activation {name_of(activation)} has no slope, so a gradient step moves "
            "nothing. Use one that is continuous, such as tanh."
        )
    mean_slope = float(slopes.coefficients[0, 0])
    if mean_slope**2 < 1e-18 * slopes.mean_square:
        mean_slope = 0.0
    data = data.staged()
    # Features with a linear part reach the label's linear direction even without a step.
    series = expand(as_rows(staged, 1), 1, 1)
    linear = abs(series.coefficients[1, 0]) > 100 * series.stderr[1, 0]
    moments = _label_moments(data, learns=bool(mean_slope or linear))
    return OneStep(
        data, staged, width_ratio, learning_rate, ridge, mean_slope, slopes.mean_square, *moments
    )


def _check_teacher(data: Any) -> None:
    if not hasattr(data, "label_kind"):
        checks.instance("data", data, Teacher, "data.Teacher(links.relu)")
    if not isinstance(data, Teacher) or not data.isotropic or data.label_shape:
        raise UnsupportedError(
            "one_step needs a data.Teacher with no spectrum, whose label is one number. "
            "For a few units on other data, use training with steps=1."
        )
    require_single_numbers(data, "one_step")
    if np.isinf(added_noise(data).variance):
        raise UnsupportedError(
            "The label noise has no finite variance, so neither has a step on the square loss. "
            "Use noise with lighter tails."
        )


def _label_moments(data: Teacher, learns: bool) -> tuple[float, Floats, float, float, float]:
    root = square_root(data.gram())
    mean_label = _in_chunks(partial(_mean_label, data, root))
    expansion = expand(mean_label, data.directions, 1)
    linear = expansion.coefficients[1:, 0]
    if np.linalg.norm(linear) <= 5 * np.linalg.norm(expansion.stderr[1:]):
        linear = 0 * linear
    if isinstance(data.noise, AddedNoise):
        noise = data.noise.moments()[1]
    else:
        noise = max(1 - expansion.mean_square, 0) if data.noise else 0.0
    bound, stderr = expansion.variance, 0.0
    if learns and linear.any():
        bound, stderr = unexplained_variance(
            mean_label, np.outer(linear, linear) / (linear @ linear)
        )
    variance = expansion.variance + noise
    return variance, root @ linear, float(linear @ linear), bound + noise, stderr


def _mean_label(data: Teacher, root: Floats, normals: Floats) -> Floats:
    """E[label | z], up to a constant."""
    clean = data.clean_label(normals @ root)
    if isinstance(data.noise, Flip):
        return (1 - 2 * data.noise.probability) * clean
    return 2 * expit(clean) - 1 if isinstance(data.noise, Logit) else clean


def _in_chunks(function: Callable[[Floats], Floats]) -> Rows:
    """Calls of one size, so that they share one compilation."""

    def chunked(z: Floats) -> Floats:
        padded = np.pad(z, [(0, -len(z) % _ROWS), (0, 0)])
        parts = [function(padded[start : start + _ROWS]) for start in range(0, len(z), _ROWS)]
        return np.concatenate(parts)[: len(z)].reshape(len(z), -1)

    return chunked


@jax.jit
def _slope(activation: Staged, h: jax.Array) -> jax.Array:
    return jax.vmap(jax.grad(lambda x: 1.0 * activation(x)))(h)  # type: ignore[no-any-return]
