"""What more labels will buy: the learning curve of ridge regression, forecast from a pilot."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from quenched.empirical import status
from quenched.empirical.backtest import backtest
from quenched.empirical.encoding import encode
from quenched.empirical.estimates import LARGEST_SIZE, Estimator
from quenched.empirical.study import Study
from quenched.results.dataset import with_record
from quenched.support import checks
from quenched.support.checks import Floats
from quenched.support.errors import warn

MAX_POINTS = 10_000


class Request(NamedTuple):
    """The checked arguments that say what to forecast."""

    sizes: np.ndarray
    ridges: Floats | None
    """None for the best at each size."""
    target_error: float | None
    level: float


def forecast(
    X: Any,
    y: Any,
    n: Any,
    ridge: Any = "best",
    features: Any = None,
    target_error: float | None = None,
    level: float = 0.9,
    seed: int = 0,
    *,
    labels: str | None = None,
    missing: str = "fill",
) -> xr.Dataset:
    """The test error of minimising Σ(y − x·w − b)² + ridge·‖w‖² on `n` rows like those of (X, y).

    That is scikit-learn's `Ridge(alpha=ridge)`, on X as it is. Two classes are fitted as ±1, and
    more as one-hot vectors. The rows must be independent draws, in any order.

    Parameters
    ----------
    X
        A matrix or a DataFrame, whose text and categorical columns are encoded.
    y
        Real numbers, or classes: text, booleans, two values, or up to 20 different integers.
    n
        One number of training rows, or several.
    ridge
        A penalty, several (which become a dimension), or "best" at each `n`.
    features
        "rbf", "random", a table such as {"kind": "rbf", "gamma": 0.1} or
        {"kind": "random", "width": 500, "activation": "relu"}, or a function of X.
    target_error
        An error rate for classes, else a mean squared error. It adds `n_needed`, `horizon` and
        `target_status`, where "out_of_reach" speaks of ridge regression alone.
    level
        The coverage of the intervals.
    seed
        For random features, and for the subsamples of the back-test.
    labels
        "classes" or "real", to overrule the guess about `y`.
    missing
        "fill" drops the rows without a target, and fills other cells as scikit-learn's
        `SimpleImputer(add_indicator=True)` does. "drop" drops every row that has a missing cell.
        Both warn. "stop" raises.

    Returns
    -------
    xarray.Dataset
        `test_mse` and, for classes, `test_error` and `class_error`, each with `_stderr`, `_lower`
        and `_upper`; `best_ridge`; `backtest_gap`; and a `status`. Unless that is "ok" at every
        point, there is a warning.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 40))
    >>> curve = qn.forecast(X, X[:, 0] + rng.normal(size=200), n=[100, 800])
    >>> bool(curve.test_mse[1] < curve.test_mse[0])
    True
    """
    request = check_request(n, ridge, target_error, level)
    sample = encode(X, y, labels, missing)
    if sample.notes:
        warn(" ".join(sample.notes))
    return answer(Study(sample, features, seed), request)


def check_request(n: Any, ridge: Any, target_error: float | None, level: float) -> Request:
    sizes = checks.array("n", n, at_least=2, at_most=LARGEST_SIZE, hint="It is a number of rows.")
    hint = 'Give a penalty, several, or "best".'
    best = isinstance(ridge, str) and ridge == "best"
    ridges = None if best else checks.array("ridge", ridge, at_least=0, hint=hint)
    pairs = sizes.size * np.size(ridge)
    checks.integer("The number of pairs (n, ridge)", pairs, at_most=MAX_POINTS)
    if target_error is not None:
        target_error = checks.number("target_error", target_error, at_least=0)
    level = checks.number("level", level, above=0, below=1)
    # A grid from np.geomspace is welcome.
    return Request(np.asarray(np.round(sizes), np.int64), ridges, target_error, level)


def answer(study: Study, request: Request) -> xr.Dataset:
    sizes, ridges, target_error, level = request
    sample, pilot = study.sample, study.pilot
    if sample.classes is not None and target_error is not None:
        checks.number("target_error", target_error, below=1, hint="It is a rate: 5% is 0.05.")
    estimator = Estimator(pilot, study.classes, level)
    column = sizes.reshape(-1, 1).astype(float)
    best, limited = pilot.best_ridge(column[:, 0])
    grid = best[:, None] if ridges is None else ridges.reshape(1, -1)
    match = pilot.match(column, grid)
    gap, excess, failed = backtest(pilot, study.subsample, match, column, grid)
    limited = limited[:, None] & (ridges is None)
    statuses = status.of_points(sample, pilot, match, column, grid, gap, failed, limited)

    variables: dict[str, Any] = {}
    for name, estimate in estimator.errors(match, excess).items():
        for suffix, values in zip(("", "_stderr", "_lower", "_upper"), estimate, strict=True):
            values[~match.visible] = np.nan
            variables[name + suffix] = ("n", "ridge", "label")[: values.ndim], values
    variables["best_ridge"] = "n", best
    variables["backtest_gap"] = ("n", "ridge"), np.where(match.visible, gap, np.nan)
    variables["status"] = ("n", "ridge"), statuses
    if target_error is not None:
        variables |= _needed(estimator, target_error, ridges)
    result = xr.Dataset(variables, {"n": sizes.reshape(-1)})
    if sample.classes is not None:
        result.coords["label"] = sample.class_names
    if ridges is None:
        result = result.squeeze("ridge").assign_coords(ridge=("n", best))
    else:
        result.coords["ridge"] = ridges.reshape(-1)
        result = result if ridges.ndim else result.squeeze("ridge")
    ridge = "best" if ridges is None else ridges
    arguments = {"n": sizes, "ridge": ridge, "features": study.features, "level": level}
    return with_record(
        result if sizes.ndim else result.squeeze("n"),
        "empirical",
        "forecast",
        arguments | {"seed": study.seed, "target_error": target_error},
        rows=pilot.size,
        labels="real" if sample.classes is None else "classes",
        columns=list(sample.columns.items()),
        notes=sample.notes,
    )


def _needed(estimator: Estimator, target: float, ridges: Floats | None) -> dict[str, Any]:
    pilot = estimator.pilot
    rows, statuses, unseen = [], [], []
    for ridge in [None] if ridges is None else ridges.ravel().tolist():
        needed, least = estimator.size_needed(target, ridge)
        horizon = status.farthest_trusted(pilot, ridge)
        reached = estimator.curves(np.array([min(horizon, LARGEST_SIZE)]), ridge)[0, 0]
        rows.append([*needed, least, horizon, reached])
        size = needed[:1]
        if np.isfinite(size[0]):
            used = pilot.best_ridge(size)[0] if ridge is None else np.array(ridge)
            far = status.is_far(pilot, pilot.match(size, used), size, used)[0]
            statuses.append("far" if far else "reachable")
        else:
            statuses.append("out_of_reach" if np.isinf(size[0]) else "beyond_pilot")
        if statuses[-1] in ("far", "beyond_pilot"):
            unseen.append(f"It sees to about n={horizon:,.0f}, where the error is {reached:.3g}.")
    if unseen:
        warn(
            f"The size at which ridge regression reaches target_error={target:g}, if any, is "
            f"beyond what a pilot of {pilot.size:,} rows can see; see `target_status`. {unseen[0]}"
        )
    names = ["n_needed", "n_needed_lower", "n_needed_upper", "least_error"]
    names += ["horizon", "horizon_error"]
    variables = dict(zip(names, np.transpose(rows), strict=True)) | {"target_status": statuses}
    return {name: ("ridge", np.array(values)) for name, values in variables.items()}
