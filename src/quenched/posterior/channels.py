"""The channel of each kind of data, built once."""

import json
from collections import OrderedDict
from threading import Lock

import numpy as np

from quenched.model.noun import require_single_numbers
from quenched.model.source import Data
from quenched.model.teacher import Teacher
from quenched.posterior.argmax import Argmax
from quenched.posterior.channel import Channel
from quenched.posterior.clusters import ClusterChannel
from quenched.posterior.labels import law_of
from quenched.posterior.multi_index import MAX_DIRECTIONS, MultiIndex
from quenched.posterior.single_index import SingleIndex
from quenched.results.description import describe
from quenched.support import checks
from quenched.support.errors import UnsupportedError

MAX_ROW_COMPONENTS = 216
_REMEMBERED = 32
_built: OrderedDict[str, Channel] = OrderedDict()
_lock = Lock()


def channel_of(data: Data, verb: str) -> Channel:
    """Check that `verb` can handle `data`. Equal data share one channel, and what it has cached."""
    checks.instance("data", data, Data, "data.Teacher(links.sign)")
    require_single_numbers(data, verb)
    if not data.isotropic:
        raise UnsupportedError(
            f"{verb} needs isotropic inputs, with no spectrum or random features. "
            "Use the plain Teacher, or theory.erm for these data."
        )
    key = json.dumps(describe(data))
    with _lock:
        if key not in _built:
            _built[key] = _build(data, verb)
        _built.move_to_end(key)
        if len(_built) > _REMEMBERED:
            _built.popitem(last=False)
        return _built[key]


def _build(data: Data, verb: str) -> Channel:
    weights, means, variances = data.prior.components()
    if np.ptp(means[weights > 0]) == 0 and not variances[weights > 0].any():
        raise UnsupportedError("The prior has one value, so there is nothing to infer.")
    if classes := data.classes():
        return ClusterChannel(data.gram(), classes, data.input_variance)
    assert isinstance(data, Teacher)
    law, r = law_of(data), data.directions
    if r == 1 and not (law.noise_kind == "logit" and data.label_shape):
        return SingleIndex(data, law)
    symmetric = law.noise_kind == "flip" and data.label_shape == (r,) and _is_argmax(data)
    if r > MAX_DIRECTIONS and not (symmetric and len(weights) == 1):
        raise UnsupportedError(
            f"{verb} handles up to {MAX_DIRECTIONS} teacher directions, got {r}. Only the argmax "
            "link with a Gaussian prior, and no noise or noise.Flip, may have more."
        )
    if len(weights) ** r > MAX_ROW_COMPONENTS:
        raise UnsupportedError(
            f"A prior with {len(weights)} values gives {len(weights) ** r} possible rows of W*, "
            f"and the limit is {MAX_ROW_COMPONENTS}. Use fewer values or directions."
        )
    return Argmax(data.gram(), law) if symmetric else MultiIndex(data, law)


def _is_argmax(data: Teacher) -> bool:
    fields = np.random.default_rng(0).standard_normal((2**15, data.directions))
    fields *= np.geomspace(0.01, 3, len(fields))[:, None] * data.prior.second_moment**0.5
    return bool((data.clean_label(fields).argmax(axis=1) == fields.argmax(axis=1)).all())
