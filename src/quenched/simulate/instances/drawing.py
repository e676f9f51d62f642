"""From data and a dimension to one draw of the teacher, with the checks on its size."""

from typing import Any

import numpy as np

from quenched.model.features import RandomFeatures, teacher_of
from quenched.model.source import Data
from quenched.model.spectrum import Spectrum, discretise
from quenched.numerics.functions import stage_scalar
from quenched.simulate.instances.features import FEATURE_TEST_POINTS, FeatureInstance
from quenched.simulate.instances.gaussian import Instance, SpectralWorld
from quenched.support import checks
from quenched.support.checks import Floats
from quenched.support.errors import UnsupportedError


def draw_instance(data: Data, d: int, rng: np.random.Generator) -> Instance:
    """`data` is staged, or plain."""
    weights, teacher = data.prior.sample(rng, d, data.directions), teacher_of(data)
    if data.isotropic or teacher is None:
        return Instance(data, weights)
    variances, explained = np.ones(d), 1.0
    if teacher.spectrum is not None:
        variances, weights, explained = _spread_over(teacher.spectrum, weights, teacher, rng)
    source = SpectralWorld(teacher, weights, variances, (1 - explained) * teacher.gram())
    if not isinstance(data, RandomFeatures):
        return source
    projection = rng.standard_normal((feature_count(data, d), d))
    activation = stage_scalar("activation", data.activation)
    return FeatureInstance(data, projection @ weights / d**0.5, source, projection, activation)


def _spread_over(
    spectrum: Spectrum, weights: Floats, data: Data, rng: np.random.Generator
) -> tuple[Floats, Floats, float]:
    """Each input's variance, w* scaled to give each eigenspace its share, and the shares' sum."""
    d = len(weights)
    space, shares = discretise(spectrum, d)
    variances = spectrum.eigenvalues[space]
    columns = []
    for column in weights.T:
        # A sparse teacher may have missed a small eigenspace altogether.
        missed = np.bincount(space, column**2)[space] == 0
        column = np.where(missed, rng.choice([-1.0, 1.0], d), column)
        carried = np.bincount(space, column**2)[space] * np.maximum(variances, 1e-300) / d
        columns.append(column * np.sqrt(data.prior.second_moment * shares[space] / carried))
    return variances, np.transpose(columns), min(float(shares.sum()), 1.0)


def feature_count(data: Data, d: int) -> int:
    """The number of weights of a unit at dimension d."""
    if not isinstance(data, RandomFeatures):
        return d
    if data.width_ratio == np.inf:
        raise UnsupportedError(
            "A simulation needs a finite number of features. Use a large width_ratio, such as 20, "
            "which is close to the kernel limit."
        )
    width = round(data.width_ratio * d)
    if width < 1:
        raise ValueError(f"width_ratio={data.width_ratio:g} at d={d} leaves no features. Raise d.")
    checks.memory(
        8 * width * (d + 2 * FEATURE_TEST_POINTS), f"{width:,} features", "Lower d or width_ratio."
    )
    return width


def check_runs(data: Data, d: Any, seeds: Any, seed: Any, per_seed: Any) -> tuple[int, int, int]:
    """The arguments that every simulation adds to its theory's."""
    checks.flag("per_seed", per_seed)
    return (
        checks.integer("d", d, at_least=max(2, data.directions)),
        checks.seeds(seeds),
        checks.integer("seed", seed),
    )


def sample_count(alpha: float, d: int) -> int:
    n = round(alpha * d)
    if n < 1:
        raise ValueError(f"alpha={alpha:g} at d={d} leaves no samples. Raise alpha or d.")
    return n
