"""Samples seen through real non-linear random features."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array

from quenched.averages.label_noise import added_noise, with_expected
from quenched.model.problem import Problem
from quenched.numerics.functions import Staged
from quenched.numerics.precision import float64
from quenched.results.dataset import stack
from quenched.simulate.instances.gaussian import Instance, SpectralWorld
from quenched.simulate.instances.grading import error_by_label, grade, has_class_error
from quenched.support.checks import Floats

FEATURE_TEST_POINTS = 2**12
_BLOCK = 2**16


@dataclass(frozen=True)
class FeatureInstance(Instance):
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
        count = FEATURE_TEST_POINTS
        rows, fields = self._features(rng, count, np.float32)
        chances = rng.random((count, *self.data.label_shape))
        labels, targets = with_expected(self.data, fields, chances)
        floor = labels[0].size * added_noise(self.data).variance
        gram = self.source.gram()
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
                if has_class_error(problem):
                    found["class_error"] = error_by_label(error, labels, np.ones(count))
            students.append(found)
        return stack(students)


@jax.jit
def _activate(activation: Staged, u: Array) -> Array:
    return jax.numpy.asarray(jax.vmap(activation)(u), u.dtype)
