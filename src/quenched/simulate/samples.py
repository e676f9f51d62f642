"""Real finite-size training sets, and the measurement of students trained on them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from quenched.model.population import Students, population_metrics
from quenched.model.problem import Problem
from quenched.model.source import Data
from quenched.support import checks
from quenched.support.checks import Floats

MAX_SEEDS = 100_000
TEST_POINTS = 2**13


@dataclass(frozen=True)
class World:
    """One draw of the teacher at dimension d. It hands out samples and grades students."""

    data: Data
    teacher: Floats
    """(d, direction)"""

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
        for k, centre in enumerate((classes.centres @ self.teacher.T / d).astype(dtype)):
            np.add(rows, centre, out=rows, where=(index == k)[:, None])
        return rows, classes.labels[index]

    def measure(
        self,
        problem: Problem,
        weights: Any,
        bias: Floats,
        readout: Floats,
        rng: np.random.Generator,
    ) -> dict[str, Floats]:
        """`m`, `q` and the test metrics of a stack of students, for a staged problem.

        `weights` is (student, width, unit), `bias` (student, unit), `readout` (student, …).
        """
        d = len(self.teacher)
        rows = np.asarray(weights, float).swapaxes(1, 2)
        students = Students(rows @ self.teacher / d, rows @ rows.swapaxes(1, 2) / d, bias, readout)
        gram = self.teacher.T @ self.teacher / d
        metrics = population_metrics(problem, gram, students, rng, TEST_POINTS)
        return {"m": students.m, "q": students.q, **metrics}


def draw_classes(rng: np.random.Generator, weights: Floats, n: int) -> np.ndarray:
    """Class indices in random order, each count within one of its expectation."""
    levels = (np.arange(n) + rng.random()) / n
    return rng.permutation(np.searchsorted(np.cumsum(weights)[:-1], levels))


def make_world(data: Data, d: int, rng: np.random.Generator) -> World:
    """`data` is staged, or plain."""
    return World(data, data.prior.sample(rng, d, data.directions))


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
