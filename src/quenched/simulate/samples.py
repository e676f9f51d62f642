"""Real finite-size training sets, and the measurement of students trained on them."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array
from scipy.special import ndtr, ndtri

from quenched.model.features import RandomFeatures, teacher_of
from quenched.model.functions import Staged, stage
from quenched.model.networks import Linear
from quenched.model.noise import AddedNoise
from quenched.model.population import Students, population_metrics
from quenched.model.problem import Problem
from quenched.model.source import Data
from quenched.model.spectrum import Spectrum, discretise
from quenched.numerics.matrices import square_root
from quenched.numerics.precision import float64
from quenched.numerics.sobol import sobol
from quenched.support import checks
from quenched.support.checks import Floats
from quenched.support.errors import UnsupportedError

MAX_SEEDS = 100_000
TEST_POINTS = 2**13
_FEATURE_TEST_POINTS = 2**12
_BLOCK = 2**16
_ROWS_AT_ONCE = 64


@dataclass(frozen=True)
class World:
    """One draw of the teacher at dimension d. It hands out samples and grades students."""

    data: Data
    teacher: Floats
    """(width, direction): w*, in the space of the student's weights."""

    @property
    def width(self) -> int:
        """The number of weights of a unit."""
        return len(self.teacher)

    def draw(self, rng: np.random.Generator, n: int, dtype: Any = np.float64) -> tuple[Any, Floats]:
        """`n` rows x/√d, so that h = rows @ w, and their labels. Class counts are fixed."""
        d = len(self.teacher)
        rows = rng.standard_normal((n, d), dtype)
        rows *= dtype(np.sqrt(self.data.input_variance / d))
        classes = self.data.classes()
        if classes is None:
            fields = rows @ self.teacher.astype(dtype)
            return rows, self.data.label(fields, rng.random((n, *self.data.label_shape)))
        index = draw_classes(rng, classes.weights, n)
        centres = (classes.centres @ self.teacher.T / d).astype(dtype)
        for start in range(0, n, _ROWS_AT_ONCE):
            rows[start : start + _ROWS_AT_ONCE] += centres[index[start : start + _ROWS_AT_ONCE]]
        return rows, classes.labels[index]

    def measure(
        self,
        problem: Problem,
        weights: Any,
        bias: Floats,
        readout: Floats,
        rng: np.random.Generator,
        detailed: bool = False,
    ) -> dict[str, Floats]:
        """`m`, `q` and the test metrics of a stack of students, for a staged problem.

        `weights` is (student, width, unit), `bias` (student, unit), `readout` (student, …).
        `detailed` adds `bias`, the mean preactivation, and `class_error` for one linear unit.
        """
        m, q, gram = self._overlaps(np.asarray(weights, float).swapaxes(1, 2))
        students = Students(m, q, bias, readout)
        found = {"m": m, "q": q, **population_metrics(problem, gram, students, rng, TEST_POINTS)}
        if detailed:
            found["bias"] = bias
            if _has_class_error(problem):
                found["class_error"] = self._class_error(students, gram, rng)
        return found

    def _overlaps(self, rows: Floats) -> tuple[Floats, Floats, Floats]:
        d = len(self.teacher)
        gram = self.teacher.T @ self.teacher / d
        return rows @ self.teacher / d, rows @ rows.swapaxes(1, 2) / d, gram

    def _class_error(self, students: Students, gram: Floats, rng: np.random.Generator) -> Floats:
        m, q, classes = students.m[:, 0], students.q[:, 0], self.data.classes()
        if classes is None:
            uniforms = sobol(rng, len(gram) + 1, TEST_POINTS)
            causes = ndtri(uniforms[1:]).T @ square_root(gram)
            labels, shares = self.data.label(causes, uniforms[0]), np.ones(TEST_POINTS)
            slope = m @ np.linalg.pinv(gram)
            variance = q - np.sum(slope * m, axis=1, keepdims=True)
        else:
            shares, causes, labels = classes
            slope, variance = m, self.data.input_variance * q
        margins = labels * (slope @ causes.T + students.bias)
        return _by_label(ndtr(-margins / np.sqrt(np.maximum(variance, 1e-300))), labels, shares)


@dataclass(frozen=True)
class SpectralWorld(World):
    """Inputs with a diagonal covariance. `m` and `q` are the covariances of the fields."""

    variances: Floats
    hidden: Floats
    """The covariance of the part of the teacher's field that the inputs do not explain."""

    def inputs(self, rng: np.random.Generator, n: int, dtype: Any) -> tuple[Any, Floats]:
        """Rows x/√d and the teacher's fields."""
        rows = rng.standard_normal((n, len(self.teacher)), dtype)
        rows *= np.sqrt(self.variances / len(self.teacher)).astype(dtype)
        fields = np.asarray(rows @ self.teacher.astype(dtype), float)
        return rows, fields + rng.standard_normal(fields.shape) @ square_root(self.hidden)

    def draw(self, rng: np.random.Generator, n: int, dtype: Any = np.float64) -> tuple[Any, Floats]:
        rows, fields = self.inputs(rng, n, dtype)
        return rows, self.data.label(fields, rng.random((n, *self.data.label_shape)))

    def _overlaps(self, rows: Floats) -> tuple[Floats, Floats, Floats]:
        scale = self.variances / len(self.teacher)
        gram = self.teacher.T * scale @ self.teacher + self.hidden
        return rows * scale @ self.teacher, rows * scale @ rows.swapaxes(1, 2), gram


@dataclass(frozen=True)
class FeatureWorld(World):
    """Real non-linear features. Students are graded on real features too, never on Gaussian ones.

    `teacher` is F w*/√d, the direction in which the features carry the teacher's field.
    """

    source: SpectralWorld
    projection: Floats
    """F, as (width, d)"""
    activation: Staged

    @float64
    def _features(self, rng: np.random.Generator, n: int, dtype: Any) -> tuple[Any, Floats]:
        rows, fields = self.source.inputs(rng, n, dtype)
        features = rows @ self.projection.T.astype(dtype)
        flat = features.reshape(-1)
        # Blocks of one size, so that no new n or width compiles anew.
        for start in range(0, len(flat), _BLOCK):
            block = flat[start : start + _BLOCK]
            padded = block if len(block) == _BLOCK else np.pad(block, (0, _BLOCK - len(block)))
            block[:] = np.asarray(_activate(self.activation, padded))[: len(block)]
        features /= dtype(self.width**0.5)
        return features, fields

    def draw(self, rng: np.random.Generator, n: int, dtype: Any = np.float64) -> tuple[Any, Floats]:
        """`n` rows of features/√p and their labels."""
        rows, fields = self._features(rng, n, dtype)
        return rows, self.data.label(fields, rng.random((n, *self.data.label_shape)))

    @float64
    def measure(
        self,
        problem: Problem,
        weights: Any,
        bias: Floats,
        readout: Floats,
        rng: np.random.Generator,
        detailed: bool = False,
    ) -> dict[str, Floats]:
        count = _FEATURE_TEST_POINTS
        rows, fields = self._features(rng, count, np.float32)
        chances = rng.random((count, *self.data.label_shape))
        labels = targets = self.data.label(fields, chances)
        noise, floor = getattr(self.source.data, "noise", None), 0.0
        if isinstance(noise, AddedNoise):
            mean, variance = noise.moments()
            targets, floor = labels - noise.sample(chances) + mean, labels[0].size * variance
        gram = self.source._overlaps(np.zeros((0, 1, len(self.source.teacher))))[2]
        # Regressing on the field removes the noise that its sample variance would add to m and q.
        regressors = np.linalg.pinv(np.c_[fields, np.ones(count)])
        students = []
        for w, b, a in zip(np.asarray(weights, np.float32), bias, readout, strict=True):
            h = np.asarray(rows @ w, float) + b
            *slope, centre = regressors @ h
            rest, m = h - fields @ slope - centre, np.transpose(slope) @ gram
            error, loss, mse = grade(problem, h, labels, targets, a)
            found = {"m": m, "q": m @ slope + rest.T @ rest / count, "test_loss": loss.mean()}
            found["test_mse"] = mse.mean() + floor
            real = self.data.label_kind == "real"
            found["test_error"] = found["test_mse"] if real else error.mean()
            if detailed:
                found["bias"] = centre
                if _has_class_error(problem):
                    found["class_error"] = _by_label(error, labels, np.ones(count))
            students.append(found)
        return {name: np.array([found[name] for found in students]) for name in students[0]}


@jax.jit
def _activate(activation: Staged, u: Array) -> Array:
    return jax.numpy.asarray(jax.vmap(activation)(u), u.dtype)


@float64
def grade(problem: Problem, h: Floats, labels: Floats, targets: Floats, readout: Floats) -> Floats:
    """Each sample's error and loss against its label, and squared error against its target."""
    # Padding to a power of two keeps a new sample size from compiling anew.
    rows = np.arange(max(1 << (len(h) - 1).bit_length(), 4096)) % len(h)
    return np.asarray(_grade(problem, h[rows], labels[rows], targets[rows], readout))[:, : len(h)]


@jax.jit
def _grade(problem: Problem, h: Array, labels: Array, targets: Array, readout: Array) -> Array:
    def of_sample(h: Array, label: Array, target: Array) -> Array:
        mse = ((problem.network.output(h, readout) - target) ** 2).sum()
        error, loss = (
            problem.sample_error(h, label, readout),
            problem.sample_loss(h, label, readout),
        )
        return jax.numpy.stack([error, loss, mse])

    return jax.vmap(of_sample, out_axes=1)(h, labels, targets)


def _has_class_error(problem: Problem) -> bool:
    return problem.data.label_kind == "binary" and isinstance(problem.network, Linear)


def _by_label(errors: Floats, labels: Floats, shares: Floats) -> Floats:
    """The mean error at label +1 and at label −1; NaN for a label that never occurs."""
    members = shares[:, None] * (labels[:, None] == [1, -1])
    with np.errstate(invalid="ignore"):
        return np.asarray(errors @ members / members.sum(axis=0))


def draw_classes(rng: np.random.Generator, weights: Floats, n: int) -> np.ndarray:
    """Class indices in random order, each count within one of its expectation."""
    levels = (np.arange(n) + rng.random()) / n
    return rng.permutation(np.searchsorted(np.cumsum(weights)[:-1], levels))


def make_world(data: Data, d: int, rng: np.random.Generator) -> World:
    """`data` is staged, or plain."""
    weights, teacher = data.prior.sample(rng, d, data.directions), teacher_of(data)
    if data.isotropic or teacher is None:
        return World(data, weights)
    variances, explained = np.ones(d), 1.0
    if teacher.spectrum is not None:
        variances, weights, explained = _spread_over(teacher.spectrum, weights, teacher, rng)
    source = SpectralWorld(teacher, weights, variances, (1 - explained) * teacher.gram())
    if not isinstance(data, RandomFeatures):
        return source
    projection = rng.standard_normal((feature_count(data, d), d))
    activation = stage("activation", data.activation, ((),))
    return FeatureWorld(data, projection @ weights / d**0.5, source, projection, activation)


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
        8 * width * (d + 2 * _FEATURE_TEST_POINTS), f"{width:,} features", "Lower d or width_ratio."
    )
    return width


def check_runs(data: Data, d: Any, seeds: Any, seed: Any, per_seed: Any) -> tuple[int, int, int]:
    """The arguments that every simulation adds to its theory's."""
    checks.flag("per_seed", per_seed)
    return (
        checks.integer("d", d, at_least=max(2, data.directions)),
        checks.integer("seeds", seeds, at_least=1, at_most=MAX_SEEDS),
        checks.integer("seed", seed),
    )


def sample_count(alpha: float, d: int) -> int:
    n = round(alpha * d)
    if n < 1:
        raise ValueError(f"alpha={alpha:g} at d={d} leaves no samples. Raise alpha or d.")
    return n
