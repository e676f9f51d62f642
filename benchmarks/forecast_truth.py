"""What a forecast should say: scikit-learn's `Ridge` on rows that it was not trained on."""

import numpy as np
from scipy.interpolate import PchipInterpolator
from sklearn.linear_model import Ridge

FACTORS = np.array([0.5, 1, 2, 4])
"""Training sizes, over the pilot's."""


def prepared(case):
    X, y = case.load()
    if case.standardised:
        X = (X - X.mean(axis=0)) / np.where(X.std(axis=0) > 0, X.std(axis=0), 1)
    return X, y


def curves(X, y, pilot):
    """The ridges, and (quantity, size, ridge): the squared error and, for classes, the rate."""
    variances = X.var(axis=0)
    low, high = 1e-4 * min(np.median(variances), 1), 1e3 * pilot * variances.max()
    ridges = np.geomspace(low, high, round(3 * np.log10(high / low)))
    rng = np.random.default_rng(0)
    sizes = FACTORS * pilot
    return ridges, np.stack([_held_out(X, y, round(n), ridges, rng) for n in sizes], axis=1)


def at(ridges, errors, ridge):
    """The error of one size at `ridge`. Past the ends of the grid it no longer changes."""
    where = np.log(np.clip(ridge, ridges[0], ridges[-1]))
    return np.exp(PchipInterpolator(np.log(ridges), np.log(errors + 1e-12))(where))


def _held_out(X, y, n, ridges, rng):
    classes = 0 if y.dtype.kind == "f" else y.max() + 1
    targets = np.eye(classes)[y] if classes > 2 else (2.0 * y - 1 if classes else y)[:, None]
    outputs = targets.shape[1]
    tested = 1500 if classes else 5000
    # Narrow tables are cheap, and their rare rows need many draws.
    repeats = int(np.clip(12_000 / (X.shape[1] + 15 * outputs), 12, 300))
    errors = []
    for _ in range(repeats):
        rows = rng.choice(len(X), min(n + tested, len(X)), replace=False)
        train, test = rows[:n], rows[n:]
        # One copy of the targets for each ridge lets one decomposition serve them all.
        model = Ridge(np.repeat(ridges, outputs), solver="svd")
        model.fit(X[train], np.tile(targets[train], len(ridges)))
        scores = model.predict(X[test]).reshape(len(test), len(ridges), outputs)
        guesses = scores.argmax(axis=2) if classes > 2 else scores[..., 0] > 0
        scores -= targets[test, None]
        squared = np.einsum("irk,irk->r", scores, scores) / len(test)
        errors.append([squared, (guesses != y[test, None]).mean(axis=0)])
    return np.mean(errors, axis=0)[: 2 if classes else 1]
