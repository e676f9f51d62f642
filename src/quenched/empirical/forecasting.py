"""What more labels will buy: the learning curve of ridge regression, forecast from a pilot."""

from typing import Any

import numpy as np
import xarray as xr

from quenched.empirical import features as feature_maps
from quenched.empirical.backtest import backtest
from quenched.empirical.encoding import Sample, encode
from quenched.empirical.estimates import LARGEST_SIZE, Estimator
from quenched.empirical.pilot import HORIZON_MARGIN, LEAST_ROOM, Match, Pilot
from quenched.results.dataset import with_record
from quenched.support import checks
from quenched.support.checks import Floats
from quenched.support.errors import warn

MAX_POINTS = 10_000
FAR = 10
"""Beyond this many times its size, only a pilot with this many rows per parameter is trusted."""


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
) -> xr.Dataset:
    """The test error of minimising Σ(y − x·w − b)² + ridge·‖w‖² on `n` rows like those of (X, y).

    That is scikit-learn's `Ridge(alpha=ridge)`, on X as it is. Two classes are fitted as ±1, and
    more as one-hot vectors. The rows must be independent draws, in any order.

    Args:
        X: A matrix or a DataFrame, whose text and categorical columns are encoded.
        y: Real numbers, or classes: text, booleans, two values, or up to 20 different integers.
        n: One number of training rows, or several.
        ridge: A penalty, several (which become a dimension), or "best" at each `n`.
        features: "rbf", "random", a table such as {"kind": "rbf", "gamma": 0.1} or
            {"kind": "random", "width": 500, "activation": "relu"}, or a function of X.
        target_error: An error rate for classes, else a mean squared error. It adds `n_needed`.
        level: The coverage of the intervals.
        seed: For random features, and for the subsamples of the back-test.
        labels: "classes" or "real", to overrule the guess about `y`.

    Returns:
        `test_mse` and, for classes, `test_error` and `class_error`, each with `_stderr`, `_lower`
        and `_upper`; `best_ridge`; `backtest_gap`; and a `status`. Unless that is "ok" at every
        point, there is a warning.
    """
    sizes = _check_sizes(n)
    ridges = _check_ridges(ridge, sizes.size)
    level = checks.number("level", level, above=0, below=1)
    seed = checks.integer("seed", seed)
    if target_error is not None:
        target_error = checks.number("target_error", target_error, at_least=0)
    sample = encode(X, y, labels)
    if sample.classes is not None and target_error is not None:
        checks.number("target_error", target_error, below=1, hint="It is a rate: 5% is 0.05.")
    decompose, features = feature_maps.prepare(sample.matrix, features, seed)
    order = _shuffled(sample, seed)

    def subsample(part: slice) -> Pilot:
        return Pilot(decompose(order[part]), sample.targets[order[part]])

    pilot = subsample(slice(None))
    estimator = Estimator(pilot, None if sample.classes is None else sample.classes[order], level)
    column = sizes.reshape(-1, 1).astype(float)
    best, limited = pilot.best_ridge(column[:, 0])
    grid = best[:, None] if ridges is None else ridges.reshape(1, -1)
    match = pilot.match(column, grid)
    gap, excess, failed = backtest(pilot, subsample, column, grid)
    status = _status(pilot, match, column, grid, gap, failed, limited[:, None] & (ridges is None))

    result = xr.Dataset(coords={"n": sizes.reshape(-1)})
    for name, estimate in estimator.errors(match, excess).items():
        for suffix, values in zip(("", "_stderr", "_lower", "_upper"), estimate, strict=True):
            values[~match.visible] = np.nan
            result[name + suffix] = ("n", "ridge", "label")[: values.ndim], values
    result["best_ridge"] = "n", best
    result["backtest_gap"] = ("n", "ridge"), np.where(match.visible, gap, np.nan)
    result["status"] = ("n", "ridge"), status
    if sample.classes is not None:
        result.coords["label"] = sample.class_names
    if target_error is not None:
        result.update(_needed(estimator, target_error, ridges))
    if ridges is None:
        result = result.squeeze("ridge").assign_coords(ridge=("n", best))
    else:
        result.coords["ridge"] = ridges.reshape(-1)
        result = result if ridges.ndim else result.squeeze("ridge")
    arguments = {"n": sizes, "ridge": ridge, "features": features, "level": level, "seed": seed}
    return with_record(
        result if sizes.ndim else result.squeeze("n"),
        "empirical",
        "forecast",
        arguments | {"target_error": target_error},
        rows=pilot.size,
        labels="real" if sample.classes is None else "classes",
        columns=list(sample.columns.items()),
    )


def _check_sizes(n: Any) -> np.ndarray:
    sizes = checks.array("n", n, at_least=2, at_most=LARGEST_SIZE, hint="It is a number of rows.")
    # A grid from np.geomspace is welcome.
    return np.asarray(np.round(sizes), np.int64)


def _check_ridges(ridge: Any, sizes: int) -> Floats | None:
    hint = 'Give a penalty, several, or "best".'
    best = isinstance(ridge, str) and ridge == "best"
    ridges = None if best else checks.array("ridge", ridge, at_least=0, hint=hint)
    checks.integer("The number of pairs (n, ridge)", sizes * np.size(ridge), at_most=MAX_POINTS)
    return ridges


def _shuffled(sample: Sample, seed: int) -> np.ndarray:
    """A random order of the rows that does not depend on the order in which they came."""
    matrix = sample.matrix
    low, high = matrix.min(axis=0).astype(float), matrix.max(axis=0).astype(float)
    span = np.where(high > low, high - low, np.inf)
    weights = (2 + np.cos(997 * (matrix.mean(axis=0, dtype=float) - low) / span)) / span
    keys = np.einsum("ij,j->i", matrix, weights)
    targets = sample.targets.T if sample.classes is None else [sample.classes]
    return np.random.default_rng(seed).permutation(np.lexsort([*targets, keys]))


def _is_far(pilot: Pilot, match: Match, n: Floats, ridge: Floats) -> np.ndarray:
    near_horizon = n > np.maximum(pilot.horizon(ridge / HORIZON_MARGIN), 1.1 * pilot.size) + 0.5
    return np.asarray(near_horizon | (n > FAR * pilot.size) & (FAR * match.spent > pilot.size))


def _status(
    pilot: Pilot,
    match: Match,
    n: Floats,
    ridge: Floats,
    gap: Floats,
    failed: np.ndarray,
    limited: np.ndarray,
) -> np.ndarray:
    """The first reason for care that applies to each point, after one warning about them all."""
    beyond = f"is beyond what a pilot of {pilot.size:,} rows can see"
    reasons = {
        "beyond_pilot": (
            ~match.visible,
            f"{beyond} at ridge={{ridge:.3g}}, so the forecast is NaN. With more features than "
            "rows it sees to n={horizon:,.0f}. Use a larger ridge or a larger pilot.",
        ),
        "backtest_failed": (
            failed,
            "failed the back-test at ridge={ridge:.3g}: on subsamples of the pilot the forecast "
            "was off by {gap:+.0%}, and the intervals are widened by that. A few unusual rows "
            "often cause this. Use a larger ridge, or tame the outliers.",
        ),
        "unstable": (
            n - match.spent < LEAST_ROOM,
            "leaves hardly more rows than parameters at ridge={ridge:.3g}, where the error is "
            "huge and erratic. Use a larger ridge.",
        ),
        "ridge_limited": (
            limited,
            f"{beyond} at a ridge below {{ridge:.3g}}. The forecast is for that ridge, and a "
            "smaller one may do better. Use a larger pilot.",
        ),
        "far": (
            _is_far(pilot, match, n, ridge),
            f"{beyond} reliably at ridge={{ridge:.3g}}. Use a larger pilot.",
        ),
    }
    n, ridge = np.broadcast_arrays(n, ridge)
    status = np.full(n.shape, "ok", object)
    messages = []
    for name, (applies, message) in reasons.items():
        chosen = applies & (status == "ok")
        status[chosen] = name
        if chosen.any():
            at = tuple(np.argwhere(chosen)[0])
            text = message.format(ridge=ridge[at], gap=gap[at], horizon=pilot.horizon(ridge[at]))
            more = f" (and {chosen.sum() - 1} more; see `status`)" if chosen.sum() > 1 else ""
            messages.append(f"n={n[at]:,.0f}{more} {text}")
    if messages:
        warn(" ".join(messages))
    return status.astype(str)


def _needed(estimator: Estimator, target: float, ridges: Floats | None) -> dict[str, Any]:
    pilot = estimator.pilot
    rows, statuses = [], []
    for ridge in [None] if ridges is None else ridges.ravel().tolist():
        needed, least = estimator.size_needed(target, ridge)
        rows.append([*needed, least])
        size = needed[:1]
        if np.isfinite(size[0]):
            used = pilot.best_ridge(size)[0] if ridge is None else np.array(ridge)
            far = _is_far(pilot, pilot.match(size, used), size, used)[0]
            statuses.append("far" if far else "reachable")
        else:
            statuses.append("out_of_reach" if np.isinf(size[0]) else "beyond_pilot")
    if {"far", "beyond_pilot"} & set(statuses):
        warn(
            f"The size that reaches target_error={target:g} is beyond what a pilot of "
            f"{pilot.size:,} rows can see; see `target_status`. Use a larger pilot."
        )
    names = ["n_needed", "n_needed_lower", "n_needed_upper", "least_error"]
    variables = dict(zip(names, np.transpose(rows), strict=True)) | {"target_status": statuses}
    return {name: ("ridge", np.array(values)) for name, values in variables.items()}
