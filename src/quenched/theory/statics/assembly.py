"""From a problem to its channel side and its prior side, or to the reason why it has none."""

import numpy as np

from quenched.model.linked import LinkedData
from quenched.model.priors import Components
from quenched.model.problem import Problem
from quenched.model.source import Data
from quenched.model.spectrum import Spectrum
from quenched.numerics.functions import Staged, name_of
from quenched.probes.convexity import Shape, shape_of, typical_labels
from quenched.probes.symmetry import is_argmax, keeps_data, keeps_loss
from quenched.support.checks import Floats
from quenched.support.errors import UnsupportedError
from quenched.theory.statics.classes import GriddedClasses, SampledClasses
from quenched.theory.statics.equations import Model
from quenched.theory.statics.labels import scalar_channel
from quenched.theory.statics.penalties import EntryByEntry, Ridge
from quenched.theory.statics.sampled import SampledScalar
from quenched.theory.statics.scalar import BINARY, OnOneAxis
from quenched.theory.statics.scalar_loss import ScalarLoss
from quenched.theory.statics.sides import Channel, PriorSide

MAX_KINKED_CLASSES = 5
_OTHER_WAYS = "theory.training follows gradient descent on it, and simulate.erm fits it."


def assemble(problem: Problem, quadratic: bool) -> Model:
    """For a problem whose numbers are single, apart from its penalties."""
    if not problem.network.linear or problem.spherical:
        what = "spherical=True" if problem.spherical else f"networks.{name_of(problem.network)}"
        raise UnsupportedError(
            f"theory.erm needs a convex problem, and {what} makes it non-convex, so that there may "
            f"be many minima. {_OTHER_WAYS}"
        )
    staged = problem.staged()
    data, loss = staged.data, staged.loss
    assert isinstance(loss, Staged)
    shape = shape_of(loss, data)
    if shape.flaw:
        raise UnsupportedError(
            f"theory.erm needs a finite convex loss, and cannot use {name_of(problem.loss)}: "
            f"{shape.flaw}. {_OTHER_WAYS}"
        )
    prior = ridge_of(data) if quadratic else _entry_by_entry(data)
    # Features with a mean can shift every output at a cost that vanishes beside the objective.
    uncentred = (features := data.feature_map()) is not None and features.hermite().mean != 0
    floor = data.irreducible_mse() if problem.is_least_squares and quadratic else None
    return Model(_channel(data, loss, shape), prior, problem.bias or uncentred, floor)


def _channel(data: Data, loss: Staged, shape: Shape) -> Channel:
    if (labels := data.cluster_labels()) is not None:
        shares, centres, variance = data.along_one_axis()
        norm, index = data.prior.second_moment**0.5, (labels < 0).astype(int)
        return OnOneAxis(ScalarLoss(loss, BINARY), norm, variance, shares, centres, index)
    teacher = data.teacher_side()
    if teacher.label_shape:
        return _class_channel(teacher, loss, shape)
    exact = scalar_channel(teacher, loss) if teacher.directions == 1 else None
    return exact or SampledScalar(teacher, loss)


def _class_channel(teacher: LinkedData, loss: Staged, shape: Shape) -> Channel:
    (size,), labels, noise = teacher.label_shape, typical_labels(teacher, 1024), teacher.label_noise

    def law_of_label(_: np.ndarray, fields: Floats, __: Floats) -> Floats:
        clean = teacher.clean_label(fields)
        if teacher.discrete:
            return np.asarray(noise.class_chances(clean.T).T)
        return noise.label_moments(clean)[0]

    def treats_alike(order: np.ndarray) -> bool:
        return keeps_data(
            teacher, np.eye(size)[:, order], lambda a, b: np.allclose(a[:, order], b), law_of_label
        ) and keeps_loss(loss, labels, lambda h, y: (h[:, order], y[:, order]), rtol=1e-6)

    # A swap and a rotation generate every permutation.
    orders = np.r_[1, 0, 2:size], np.roll(np.arange(size), 1)
    if size != teacher.directions or size < 2 or not all(map(treats_alike, orders)):
        raise UnsupportedError(
            "With several outputs, theory.erm needs a link, a noise and a loss that treat all "
            "classes alike, with one teacher direction for each, as links.argmax does. "
            "simulate.erm fits any."
        )
    if shape.kinked and size > MAX_KINKED_CLASSES:
        raise UnsupportedError(
            f"theory.erm takes a loss with kinks for at most {MAX_KINKED_CLASSES} classes. Use one "
            "whose slope is continuous, such as losses.cross_entropy, or fit it with simulate.erm."
        )
    feels_bias = not keeps_loss(loss, labels, lambda h, y: (h + h[:, :1], y), rtol=1e-8)
    flips = noise.even_flips() if teacher.label_kind == "classes" and is_argmax(teacher) else None
    if flips is not None and size <= 3 and shape.smooth:
        return GriddedClasses(teacher, loss, feels_bias, flips)
    return SampledClasses(teacher, loss, feels_bias, flips, shape)


def ridge_of(data: Data) -> Ridge:
    spectrum = data.covariance()
    spectrum = Spectrum(_variance(data) * spectrum.eigenvalues, spectrum.fractions, spectrum.signal)
    if features := data.feature_map():
        return Ridge(spectrum, features.hermite(), 1 / features.width_ratio)
    return Ridge(spectrum)


def _variance(data: Data) -> float:
    return float(data.clusters().shares @ data.clusters().variances)


def _entry_by_entry(data: Data) -> PriorSide:
    if not data.isotropic or data.directions > 1 or data.label_shape:
        raise UnsupportedError(
            "theory.erm solves a penalty with a kink for isotropic inputs with one teacher "
            "direction and one output, where the weights decouple. Use a ridge alone, or "
            "simulate.erm."
        )
    weights, means, variances = data.prior.components()
    norm2 = data.prior.second_moment
    teacher = Components(weights, means / norm2**0.5, variances / norm2)
    return EntryByEntry(teacher, _variance(data), _variance(data))
