"""What a result says about a solved point."""

import numpy as np

from quenched.model.problem import Problem
from quenched.results.dataset import stack, standard_errors
from quenched.support.checks import Floats
from quenched.support.errors import ConvergenceError
from quenched.theory.statics.driver import Solution
from quenched.theory.statics.sides import Channel, Fields

Values = dict[str, Floats]


def observe(problem: Problem, solution: Solution) -> Values:
    """Every quantity of `theory.erm`, with standard errors if the channel is a sample."""
    values = _values(problem, solution)
    if len(solution.alternatives) > 1:
        values |= standard_errors(stack([_values(problem, each) for each in solution.alternatives]))
    return values


def _values(problem: Problem, solution: Solution) -> Values:
    equations = solution.equations
    channel, prior, _, floor = equations.model
    fields, norms = equations.fields(solution.x)
    blurred = equations.blurred(fields)
    values = channel.overlaps(fields, norms) | fresh_metrics(problem, channel, blurred)
    trained = _metrics(problem, channel, blurred)
    values |= {"train_error": trained["error"], "train_loss": trained["loss"]}
    if floor is not None:
        # The noise q̂ is all that differs from one training set to the next.
        forces = equations.decode(solution.x)
        noisy = prior.fields(forces._replace(signal=0 * forces.signal), equations.setting.penalty)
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
