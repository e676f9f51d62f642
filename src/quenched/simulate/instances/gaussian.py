"""Real finite-size training sets, and the measurement of students trained on them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from quenched.averages.test_metrics import Students, population_metrics
from quenched.model.problem import Init, Problem
from quenched.model.source import Data
from quenched.numerics.matrices import square_root
from quenched.support.checks import Floats

TEST_POINTS = 2**13
_ROWS_AT_ONCE = 64


@dataclass(frozen=True)
class Instance:
    """One draw of the teacher at dimension d. It hands out samples and grades students."""

    data: Data
    teacher: Floats
    """(width, direction): w*, in the space of the student's weights."""
    variances: Floats
    """Of each input, in a cluster of variance 1."""
    hidden: Floats
    """The covariance of the part of the teacher's field that the inputs do not explain."""

    @property
    def width(self) -> int:
        """The number of weights of a unit."""
        return len(self.teacher)

    def draw(self, rng: np.random.Generator, n: int, dtype: Any = np.float64) -> tuple[Any, Floats]:
        """`n` rows x/√d, so that h = rows @ w, and their labels."""
        rows, cluster, fields = self.inputs(rng, n, dtype)
        return rows, self.data.label(cluster, fields, self.label_uniforms(rng, n))

    def inputs(self, rng: np.random.Generator, n: int, dtype: Any) -> tuple[Any, Any, Floats]:
        """The rows, their clusters, and the teacher's fields about the centres."""
        d, (_, centres, variances) = self.width, self.data.clusters()
        rows, cluster = rng.standard_normal((n, d), dtype), self.draw_clusters(rng, n)
        scales = np.sqrt(variances[:, None] * self.variances / d).astype(dtype)
        means, fields = (
            (centres @ self.teacher.T / d).astype(dtype),
            np.zeros((n, len(self.hidden))),
        )
        teacher = self.teacher.astype(dtype)
        for start in range(0, n, _ROWS_AT_ONCE):
            part = np.s_[start : start + _ROWS_AT_ONCE]
            rows[part] *= scales[cluster[part]] if len(scales) > 1 else scales
            fields[part] = rows[part] @ teacher
            if centres.any():
                rows[part] += means[cluster[part]]
        if self.hidden.any():
            unseen = rng.standard_normal(fields.shape) @ square_root(self.hidden)
            fields += np.sqrt(variances[cluster, None]) * unseen
        return rows, cluster, fields

    def draw_clusters(self, rng: np.random.Generator, n: int) -> np.ndarray:
        """In random order, with each count within one of its expectation."""
        ends = np.cumsum(self.data.clusters().shares)[:-1]
        if not len(ends):
            return np.zeros(n, int)
        return rng.permutation(np.searchsorted(ends, (np.arange(n) + rng.random()) / n))

    def label_uniforms(self, rng: np.random.Generator, n: int) -> Floats:
        shape = (n, *self.data.label_shape)
        return rng.random(shape) if self.data.reads_fields else np.zeros(shape)

    def start(self, problem: Problem, init: Init, rng: np.random.Generator) -> Floats:
        """w(0), with one row for each unit."""
        overlap, variance = init.resolve(problem)
        start = np.sqrt(variance)[:, None] * rng.standard_normal((problem.units, self.width))
        start += overlap @ self.teacher.T
        if problem.spherical:
            start /= np.sqrt(np.mean(start**2, axis=1, keepdims=True))
        return np.asarray(start)

    def measure(
        self,
        problem: Problem,
        weights: Any,
        bias: Floats,
        readout: Floats,
        rng: np.random.Generator,
    ) -> dict[str, Floats]:
        """`m`, `q`, `bias` and the test metrics of a stack of students, for a staged problem.

        `weights` is (student, width, unit), `bias` (student, unit), `readout` (student, …).
        """
        rows = np.asarray(weights, float).swapaxes(1, 2)
        of_fields = rows * (self.variances / self.width)
        field_q = of_fields @ rows.mT
        if self.data.reads_fields or self.data.isotropic:
            m, q = of_fields @ self.teacher, field_q
        else:
            m, q = rows @ self.teacher / self.width, rows @ rows.mT / self.width
        students = Students(m, field_q, bias, readout)
        metrics = population_metrics(problem, self.gram(), students, rng, TEST_POINTS)
        return {"m": m, "q": q, **metrics, "bias": bias}

    def gram(self) -> Floats:
        """The covariance of the teacher's fields."""
        return self.teacher.T * self.variances @ self.teacher / self.width + self.hidden
