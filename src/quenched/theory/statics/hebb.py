"""The Hebb estimator: one step of gradient descent on the square loss, from zero weights."""

from typing import Any

import numpy as np
import xarray as xr

from quenched.model.penalty import Penalty
from quenched.model.problem import Problem
from quenched.model.source import Data
from quenched.numerics.precision import float64
from quenched.results.dataset import stack, standard_errors, with_record
from quenched.results.layouts import curve_of
from quenched.tasks.hebb import hebb_bias, hebb_problem
from quenched.tasks.points import Points
from quenched.theory.statics.assembly import assemble
from quenched.theory.statics.observables import Values, fresh_metrics
from quenched.theory.statics.sides import Channel, Fields, Forces, PriorSide


@float64
def hebb(data: Data, alpha: Any) -> xr.Dataset:
    """w = (1/alpha) Σ label·x/√d as d → ∞, with the quantities of `erm` under the square loss.

    On two clusters it takes the bias of least error, and then reaches the Bayes error.
    """
    points = Points(hebb_problem(data), alpha)
    shared = None if points.arrays else assemble(points.problem, quadratic=True)

    @np.errstate(all="ignore")
    def at(index: int) -> Values:
        problem, ratio, _ = points[index]
        channel, prior, *_ = shared or assemble(problem, quadratic=True)
        channel = channel.refined() or channel
        values = _values(problem, channel, prior, ratio)
        if len(alternatives := channel.alternatives()) > 1:
            values |= standard_errors(
                stack([_values(problem, each, prior, ratio) for each in alternatives])
            )
        return values

    return with_record(
        curve_of(points, at), "theory", "hebb", {"data": data, "alpha": points.alpha}
    )


def _values(problem: Problem, channel: Channel, prior: PriorSide, alpha: float) -> Values:
    # At ω ≈ 0 and V ≈ 0 the force of the square loss is the label itself.
    tiny = np.full(channel.sectors, 1e-24)
    pulls = channel.forces(Fields(np.zeros((channel.sectors, channel.directions)), tiny, tiny))
    fields, norms = prior.fields(
        Forces(pulls.signal, pulls.noise / alpha, 0 * tiny), Penalty(1.0, 0.0)
    )
    response = fields.response / alpha
    fields = fields._replace(response=response, bias=hebb_bias(problem.data, alpha))
    values = channel.overlaps(fields, norms) | fresh_metrics(problem, channel, fields)
    # A training sample's output is ω + V·label, and the square loss has η = that/(1 + V).
    trained = channel.metrics(fields)
    units = problem.units
    labels2 = pulls.noise @ [units - 1, 1] if units > 1 else pulls.noise[0]
    shares, centres, variances = problem.data.clusters()
    means = centres @ values["m"].T + fields.bias
    outputs2 = shares @ (variances * np.trace(values["q"]) + np.sum(means**2, axis=1))
    v = response[0]
    mse = (1 - v) * values["test_mse"] + v * outputs2 - v * (1 - v) * labels2
    error = mse if problem.data.label_kind == "real" else trained["error"]
    return values | {"train_error": error, "train_loss": mse / 2}
