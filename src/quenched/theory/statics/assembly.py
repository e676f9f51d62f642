"""From a problem to its channel side and its prior side, or to the reason why it has none."""

import numpy as np

from quenched.model import networks, noise
from quenched.model.features import RandomFeatures, hermite_of, teacher_of
from quenched.model.priors import Components
from quenched.model.problem import Problem
from quenched.model.source import Data
from quenched.model.spectrum import Spectrum
from quenched.model.teacher import Teacher
from quenched.numerics.functions import Staged, evaluate, name_of
from quenched.probes.convexity import Shape, shape_of, typical_labels
from quenched.support.errors import UnsupportedError
from quenched.theory.statics.classes import GriddedClasses, SampledClasses
from quenched.theory.statics.equations import Model
from quenched.theory.statics.labels import scalar_channel
from quenched.theory.statics.penalties import Lasso, Ridge
from quenched.theory.statics.sampled import SampledScalar
from quenched.theory.statics.scalar import BINARY, Clusters
from quenched.theory.statics.scalar_loss import ScalarLoss
from quenched.theory.statics.sides import Channel, PriorSide

MAX_KINKED_CLASSES = 5
_OTHER_WAYS = "theory.training follows gradient descent on it, and simulate.erm fits it."


def assemble(problem: Problem, lasso: bool) -> Model:
    """For a problem whose numbers are single, apart from its penalties."""
    if not isinstance(problem.network, networks.Linear) or problem.spherical:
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
    prior = _lasso(data) if lasso else ridge_of(data)
    # Features with a mean can shift every output at a cost that vanishes beside the objective.
    uncentred = isinstance(data, RandomFeatures) and hermite_of(data).mean != 0
    return Model(_channel(data, loss, shape), prior, problem.bias or uncentred)


def _channel(data: Data, loss: Staged, shape: Shape) -> Channel:
    teacher, classes = teacher_of(data), data.classes()
    if classes is not None:
        norm, line = data.prior.second_moment**0.5, (classes.labels < 0).astype(int)
        centres = classes.centres[:, 0]
        return Clusters(
            ScalarLoss(loss, BINARY), norm, data.input_variance, classes.weights, centres, line
        )
    assert teacher is not None
    if teacher.label_shape:
        return _class_channel(teacher, loss, shape)
    exact = scalar_channel(teacher, loss) if teacher.directions == 1 else None
    return exact or SampledScalar(teacher, loss)


def _class_channel(teacher: Teacher, loss: Staged, shape: Shape) -> Channel:
    (size,) = teacher.label_shape
    rng = np.random.default_rng(0)
    fields = rng.standard_normal((1024, teacher.directions))
    outputs, labels = 2 * rng.standard_normal((1024, size)), typical_labels(teacher, 1024)
    clean, losses = teacher.clean_label(fields), evaluate(loss, outputs, labels)
    # A swap and a rotation generate every permutation.
    orders = [np.r_[1, 0, 2:size], np.roll(np.arange(size), 1)] if size > 1 else []
    if (
        size != teacher.directions
        or size < 2
        or not all(
            np.allclose(teacher.clean_label(fields[:, order]), clean[:, order])
            and np.allclose(evaluate(loss, outputs[:, order], labels[:, order]), losses)
            for order in orders
        )
    ):
        raise UnsupportedError(
            "With several outputs, theory.erm needs a link and a loss that treat all classes "
            "alike, with one teacher direction for each, as links.argmax does. simulate.erm "
            "fits any."
        )
    if shape.kinked and size > MAX_KINKED_CLASSES:
        raise UnsupportedError(
            f"theory.erm takes a loss with kinks for at most {MAX_KINKED_CLASSES} classes. Use one "
            "whose slope is continuous, such as losses.cross_entropy, or fit it with simulate.erm."
        )
    shifted = evaluate(loss, outputs + rng.standard_normal((1024, 1)), labels)
    feels_bias = not np.allclose(shifted, losses, rtol=1e-9, atol=1e-12)
    argmax = np.array_equal(clean, np.eye(size)[fields.argmax(axis=1)])
    flips = teacher.noise.probability if isinstance(teacher.noise, noise.Flip) else 0.0
    plain = teacher.label_kind == "classes" and (teacher.noise is None or flips)
    if argmax and size <= 3 and plain and shape.smooth:
        return GriddedClasses(teacher, loss, feels_bias, flips)
    return SampledClasses(teacher, loss, feels_bias, argmax and bool(plain), shape)


def ridge_of(data: Data) -> Ridge:
    teacher = teacher_of(data)
    spectrum = teacher.spectrum if teacher else None
    spectrum = spectrum or Spectrum(np.array([data.input_variance]), np.ones(1), np.ones(1))
    if isinstance(data, RandomFeatures):
        return Ridge(spectrum, hermite_of(data), 1 / data.width_ratio)
    return Ridge(spectrum)


def _lasso(data: Data) -> PriorSide:
    if not data.isotropic or data.directions > 1 or data.label_shape:
        raise UnsupportedError(
            "theory.erm solves the lasso for isotropic inputs with one teacher direction and one "
            "output, where the weights decouple. Use a ridge alone, or simulate.erm."
        )
    weights, means, variances = data.prior.components()
    norm2 = data.prior.second_moment
    teacher = Components(weights, means / norm2**0.5, variances / norm2)
    return Lasso(teacher, data.input_variance, data.input_variance)
