"""The channel of each kind of data, built once."""

import functools

import numpy as np

from quenched.model.noun import require_single_numbers
from quenched.model.source import Data
from quenched.posterior.argmax import Argmax
from quenched.posterior.channel import Channel
from quenched.posterior.clusters import ClusterChannel
from quenched.posterior.labels import law_of
from quenched.posterior.multi_index import MAX_DIRECTIONS, MultiIndex
from quenched.posterior.single_index import SingleIndex
from quenched.probes.symmetry import is_argmax
from quenched.support import checks
from quenched.support.errors import UnsupportedError

MAX_ROW_COMPONENTS = 216


def channel_of(data: Data, verb: str) -> Channel:
    """Check that `verb` can handle `data`. Equal data share one channel, and what it has cached."""
    checks.instance("data", data, Data, "data.Teacher(links.sign)")
    require_single_numbers(data, verb)
    if not data.isotropic:
        raise UnsupportedError(
            f"{verb} needs isotropic inputs, with no spectrum or random features. "
            "Use the plain Teacher, or theory.erm for these data."
        )
    return _channel(data.staged())


@functools.lru_cache(maxsize=32)
def _channel(data: Data) -> Channel:
    weights, means, variances = data.prior.components()
    if np.ptp(means[weights > 0]) == 0 and not variances[weights > 0].any():
        raise UnsupportedError("The prior has one value, so there is nothing to infer.")
    if (labels := data.cluster_labels()) is not None:
        return ClusterChannel(data.gram(), *data.along_one_axis(), labels)
    teacher = data.teacher_side()
    law, r, flip = law_of(teacher), data.directions, teacher.label_noise.even_flips()
    if r == 1 and not (teacher.link_kind == "real" and data.label_shape):
        return SingleIndex(teacher, law)
    symmetric = flip is not None and is_argmax(teacher)
    if r > MAX_DIRECTIONS and not (symmetric and len(weights) == 1):
        raise UnsupportedError(
            f"Bayes-optimal inference handles up to {MAX_DIRECTIONS} teacher directions, got {r}. "
            "Only argmax with a Gaussian prior, and no noise or noise.Flip, may have more."
        )
    if len(weights) ** r > MAX_ROW_COMPONENTS:
        raise UnsupportedError(
            f"A prior with {len(weights)} values gives {len(weights) ** r} possible rows of W*, "
            f"and the limit is {MAX_ROW_COMPONENTS}. Use fewer values or directions."
        )
    return Argmax(data.gram(), law, flip or 0.0) if symmetric else MultiIndex(teacher, law)
