"""Misclassification rates at other sample sizes, from the pilot's leave-one-out outputs.

A change of n adds noise to the outputs, or takes some away, by the amount that the forecast of the
squared error gives. Each margin keeps its class's mean and the shape of its distribution.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from quenched.empirical.pilot import Match, Pilot
from quenched.support.checks import Floats

MAX_ROWS_PER_CLASS = 10_000
_BLOCK_ENTRIES = 2**23
_SMOOTHING = 0.05
"""This share of a margin's variance is integrated as Gaussian, so that rates vary smoothly."""


def class_rates(pilot: Pilot, classes: np.ndarray, match: Match) -> tuple[Floats, Floats]:
    """(…, class): the share of each class that is misclassified, for each pair in `match`.

    Also the factor by which the rates fell for the noise that moves whole classes.
    The pilot's rows are in random order, so the first of a class are a fair sample of it.
    """
    counts = np.bincount(classes)
    members = [np.flatnonzero(classes == k)[:MAX_ROWS_PER_CLASS] for k in range(len(counts))]
    penalties, growth = match.penalty.ravel(), match.growth.ravel()
    step = max(_BLOCK_ENTRIES // (sum(map(len, members)) * pilot.targets.shape[1]), 1)
    rates = [
        _rates(
            pilot, members, counts, penalties[start : start + step], growth[start : start + step]
        )
        for start in range(0, len(penalties), step)
    ]
    narrowed, shifted = np.concatenate(rates, axis=1).reshape(2, *match.penalty.shape, -1)
    # Noise that moves a whole class at once is not in its spread, so it cannot be taken out. But it
    # can be put in once more, and the step that this makes is taken backwards.
    rate, worse = np.clip(np.array([narrowed, shifted]) @ counts / pilot.size, 1e-9, 1 - 1e-9)
    correction = ndtr(2 * ndtri(rate) - ndtri(worse)) / rate
    return np.minimum(narrowed * correction[..., None], 1), correction


def _rates(
    pilot: Pilot, members: list[np.ndarray], counts: np.ndarray, penalties: Floats, growth: Floats
) -> Floats:
    """(2, pair, class): the rates, and the same with the classes' common noise added again."""
    outputs = [pilot.held_out_outputs(penalties, rows) for rows in members]
    moments = []
    for rows, output in zip(members, outputs, strict=True):
        residuals = output - pilot.targets[rows].T
        moments.append(residuals @ residuals.swapaxes(1, 2) / len(rows))
    pooled = np.tensordot(counts, moments, 1)

    rates = np.empty((2, len(penalties), len(members)))
    for label, rows in enumerate(members):
        # The noise in an output is made of the residuals of the rows that influence it.
        own, common = pilot.influence(penalties, rows)
        own = np.minimum(own * counts[label] / len(rows), 1)[:, None, None]
        others = (pooled - counts[label] * moments[label]) / (pilot.size - counts[label])
        noise = own * moments[label] + (1 - own) * others
        contrasts = _contrasts(label, len(members))
        change = (growth - 1)[:, None] * (contrasts @ noise * contrasts).sum(axis=-1)
        kept = np.where(growth < 1, common, 0)[:, None]
        added = change * np.array([1 - kept, 1 - 2 * kept])
        rates[..., label] = _below_zero(contrasts @ outputs[label], added[..., None])
    return rates


def _contrasts(label: int, count: int) -> Floats:
    """(rival, output): from outputs to the margins by which the class `label` beats the others."""
    if count == 2:
        return np.array([[1.0 if label else -1.0]])
    identity = np.eye(count)
    return np.asarray(identity[label] - np.delete(identity, label, axis=0))


def _below_zero(margins: Floats, added: Floats) -> Floats:
    """The share of rows with a negative margin, once its variance has grown by each of `added`."""
    mean = margins.mean(axis=-1, keepdims=True)
    margins -= mean
    variance = np.einsum("pkr,pkr->pk", margins, margins)[..., None] / margins.shape[-1] + 1e-30
    changed = np.maximum(variance + added, variance / 5)
    margins *= np.sqrt((1 / _SMOOTHING - 1) / variance)
    shifts = mean / np.sqrt(_SMOOTHING * changed)
    return np.array([ndtr(-(margins + shift).min(axis=1)).mean(axis=-1) for shift in shifts])
