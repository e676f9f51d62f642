"""Symmetries that hold an overlap at zero for ever.

Such a state is often unstable, so the noise of finite particle numbers would fake an escape.
"""

import itertools

import jax
import numpy as np
from jax import Array

from quenched.model.problem import Problem
from quenched.support.checks import Floats

_PROBES = 256


def free_overlaps(problem: Problem, overlap: Floats) -> tuple[Floats, bool]:
    """1 for each (unit, direction) that can leave zero, and whether the bias can."""
    free = np.ones_like(overlap)
    at_zero = np.asarray(~overlap.any(axis=0))
    if not at_zero.any():
        return free, True
    rng = np.random.default_rng(0)
    data, classes = problem.data, problem.data.classes()
    h = rng.standard_normal((_PROBES, problem.units)) * rng.choice([0.3, 1, 3], (_PROBES, 1))
    fields = rng.standard_normal((_PROBES, data.directions)) * rng.choice([1, 2.5], (_PROBES, 1))
    chances = rng.random((_PROBES, *data.label_shape))
    labels = rng.choice(classes.labels, _PROBES) if classes else data.label(fields, chances)
    bare, readout = problem.for_samples(), problem.network.initial_readout()
    reference = np.asarray(_losses(bare, h, labels, readout))

    def unchanged(h: Floats, labels: Floats) -> bool:
        return np.allclose(_losses(bare, h, labels, readout), reference, rtol=1e-10, atol=1e-13)

    # A trained readout could break an evenness that only its starting value has.
    shaken = readout + rng.standard_normal(readout.shape) * problem.network.train_readout
    if at_zero.all() and np.allclose(*(_losses(bare, s * h, labels, shaken) for s in (1, -1))):
        return 0 * free, False
    gram = data.gram()
    for signs in _reflections(at_zero):
        if not np.allclose(gram * np.outer(signs, signs), gram):
            continue
        if classes:
            table = np.c_[classes.centres, classes.labels, classes.weights]
            mirrored = np.c_[classes.centres * signs, classes.labels, classes.weights]
            symmetric = sorted(table.tolist()) == sorted(mirrored.tolist())
        else:
            symmetric = unchanged(h, data.label(fields * signs, chances))
        if symmetric:
            free[:, signs < 0] = 0
    return free, True


def _reflections(allowed: np.ndarray) -> list[Floats]:
    """Sign changes of one, two or all of the allowed directions."""
    indices = np.flatnonzero(allowed).tolist()
    groups = {g for size in (1, 2, len(indices)) for g in itertools.combinations(indices, size)}
    return [np.where(np.isin(np.arange(len(allowed)), group), -1.0, 1.0) for group in groups]


@jax.jit
def _losses(problem: Problem, h: Array, labels: Array, readout: Array) -> Array:
    return jax.vmap(problem.sample_loss, in_axes=(0, 0, None))(h, labels, readout)
