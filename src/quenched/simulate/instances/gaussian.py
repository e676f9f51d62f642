"""Real finite-size training sets, and the measurement of students trained on them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from quenched.averages.test_metrics import Students, population_metrics
from quenched.model.problem import Problem
from quenched.model.source import Data
from quenched.numerics.matrices import square_root
from quenched.numerics.sobol import sobol
from quenched.simulate.instances.grading import error_by_label, has_class_error
from quenched.support.checks import Floats

TEST_POINTS = 2**13
_ROWS_AT_ONCE = 64


@dataclass(frozen=True)
class Instance:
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
        (m, q), gram = self._overlaps(np.asarray(weights, float).swapaxes(1, 2)), self.gram()
        students = Students(m, q, bias, readout)
        found = {"m": m, "q": q, **population_metrics(problem, gram, students, rng, TEST_POINTS)}
        if detailed:
            found["bias"] = bias
            if has_class_error(problem):
                found["class_error"] = self._class_error(students, gram, rng)
        return found

    def gram(self) -> Floats:
        """The covariance of the teacher's fields."""
        return self.teacher.T @ self.teacher / self.width

    def _overlaps(self, rows: Floats) -> tuple[Floats, Floats]:
        return rows @ self.teacher / self.width, rows @ rows.mT / self.width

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
        return error_by_label(
            ndtr(-margins / np.sqrt(np.maximum(variance, 1e-300))), labels, shares
        )


@dataclass(frozen=True)
class SpectralWorld(Instance):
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

    def gram(self) -> Floats:
        return self.teacher.T * self.variances @ self.teacher / self.width + self.hidden

    def _overlaps(self, rows: Floats) -> tuple[Floats, Floats]:
        scaled = rows * (self.variances / self.width)
        return scaled @ self.teacher, scaled @ rows.mT


def draw_classes(rng: np.random.Generator, weights: Floats, n: int) -> np.ndarray:
    """Class indices in random order, each count within one of its expectation."""
    levels = (np.arange(n) + rng.random()) / n
    return rng.permutation(np.searchsorted(np.cumsum(weights)[:-1], levels))
