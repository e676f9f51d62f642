"""What a result says about a solved point."""

import numpy as np

from quenched.averages.label_noise import irreducible_mse
from quenched.model import losses
from quenched.model.problem import Problem
from quenched.results.dataset import stack
from quenched.support.checks import Floats
from quenched.support.errors import ConvergenceError
from quenched.theory.statics.driver import Solution
from quenched.theory.statics.penalties import Ridge
from quenched.theory.statics.sides import Channel, Fields

Values = dict[str, Floats]


def observe(problem: Problem, solution: Solution) -> Values:
    """Every quantity of `theory.erm`, with standard errors if the channel is a sample."""
    values = _values(problem, solution)
    if len(solution.alternatives) > 1:
        values |= standard_errors([_values(problem, other) for other in solution.alternatives])
    return values


def standard_errors(parts: list[Values]) -> Values:
    stacks = stack(parts)
    return {f"{name}_stderr": x.std(axis=0, ddof=1) / len(x) ** 0.5 for name, x in stacks.items()}


def _values(problem: Problem, solution: Solution) -> Values:
    equations = solution.equations
    channel, prior, _ = equations.model
    fields, norms = equations.fields(solution.x)
    blurred = equations.blurred(fields)
    values = channel.overlaps(fields, norms) | fresh_metrics(problem, channel, blurred)
    trained = _metrics(problem, channel, blurred)
    values |= {"train_error": trained["error"], "train_loss": trained["loss"]}
    if problem.loss is losses.square and isinstance(prior, Ridge):
        floor = irreducible_mse(problem.data)
        if floor is not None:
            # The noise q̂ is all that differs from one training set to the next.
            forces = equations.decode(solution.x)
            noisy = prior.fields(forces._replace(signal=0 * forces.signal), *equations.setting[1:])
            variance = noisy[0].spread[0]
            squared_bias = np.maximum(values["test_mse"] - floor - variance, 0)
            values |= {"squared_bias": squared_bias, "variance": variance}
    return values


def fresh_metrics(problem: Problem, channel: Channel, fields: Fields) -> Values:
    fresh = _metrics(problem, channel, fields._replace(response=0 * fields.response))
    values = {"test_error": fresh["error"], "test_loss": fresh["loss"], "test_mse": fresh["mse"]}
    if problem.data.label_kind == "binary":
        values["class_error"] = fresh["class_error"]
    return values


def _metrics(problem: Problem, channel: Channel, fields: Fields) -> Values:
    metrics = channel.metrics(fields)
    if np.isnan(metrics["loss"]) or metrics.get("quadrature", 0) > 1e-5:
        raise ConvergenceError(
            "The mean loss could not be integrated to full accuracy. If the loss overflows for "
            "large outputs, write it with jnp.logaddexp or jax.nn.softplus."
        )
    return metrics | {"error": metrics["mse"]} if problem.data.label_kind == "real" else metrics
