"""Label noise, applied to the output of the teacher's link."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit, ndtri, softmax

from quenched.model.noun import Noun
from quenched.model.priors import Components, split_uniform
from quenched.numerics.functions import Shapes, evaluate, stage_scalar
from quenched.support import checks
from quenched.support.checks import Floats

__all__ = ["Additive", "Flip", "Gaussian", "Logit", "Mixture"]


class Noise(Noun):
    def label_kind(self, link_kind: str, size: int) -> str:
        """The kind of label that comes out, for a link with `size` outputs of `link_kind`."""
        raise NotImplementedError

    def apply(self, clean: Floats, uniforms: Floats) -> Floats:
        """Noisy labels, from one uniform number for each entry of `clean`."""
        raise NotImplementedError


class AddedNoise(Noise):
    """label = link(z) + ε."""

    def label_kind(self, link_kind: str, size: int) -> str:
        return "real"

    def apply(self, clean: Floats, uniforms: Floats) -> Floats:
        return clean + self.sample(uniforms)

    def sample(self, uniforms: Floats) -> Floats:
        weights, _, variances = self.components()
        index, within = split_uniform(uniforms, weights)
        return np.asarray(np.sqrt(variances[index]) * ndtri(within))

    def moments(self) -> tuple[float, float]:
        """The mean and variance of ε. The variance is infinite if the tails are too heavy."""
        weights, _, variances = self.components()
        return 0.0, float(weights @ variances)

    def components(self) -> Components:
        raise NotImplementedError


class Gaussian(AddedNoise):
    """Adds N(0, variance)."""

    variance: float
    _numbers: ClassVar[tuple[str, ...]] = ("variance",)

    def __post_init__(self) -> None:
        self._check_number("variance", at_least=0)

    def components(self) -> Components:
        return Components(np.ones(1), np.zeros(1), np.array([self.variance]))


class Mixture(AddedNoise):
    """Adds N(0, variances[k]) with probability weights[k]: a model of outliers."""

    variances: Floats
    weights: Floats

    def __post_init__(self) -> None:
        variances = np.atleast_1d(checks.array("variances", self.variances, at_least=0))
        weights = checks.probabilities("weights", self.weights, len(variances))
        self._set(variances=variances, weights=weights)

    def components(self) -> Components:
        return Components(self.weights, np.zeros(len(self.weights)), self.variances)


class Additive(AddedNoise):
    """Adds noise whose density is proportional to exp(log_density(ε)), a JAX function."""

    log_density: Callable[..., Any]

    def __post_init__(self) -> None:
        stage_scalar("log_density", self.log_density)
        self.table()

    def _signatures(self) -> dict[str, Shapes]:
        return {"log_density": ((),)}

    def table(self) -> tuple[Floats, Floats]:
        """Cell edges from −1e9 to 1e9, 2e-4 apart in relative terms, and each cell's mass."""
        edges = 1e-6 * np.sinh(np.linspace(-1, 1, 2**18 + 1) * np.arcsinh(1e15))
        density = stage_scalar("log_density", self.log_density)
        logs = evaluate(density, (edges[1:] + edges[:-1]) / 2)
        # Outside its support, a density written with logarithms gives NaN.
        logs = np.where(np.isnan(logs), -np.inf, logs)
        if not np.isfinite(logs.max()):
            raise ValueError("log_density must be finite somewhere, and nowhere +inf.")
        mass = np.exp(logs - logs.max()) * np.diff(edges)
        mass /= mass.sum()
        if mass[np.abs(edges[1:]) > 1e8].sum() > 1e-4:
            raise ValueError("log_density cannot be normalised: it must fall off in both tails.")
        return edges, mass

    def sample(self, uniforms: Floats) -> Floats:
        edges, mass = self.table()
        return np.asarray(np.interp(uniforms, np.r_[0, np.cumsum(mass)], edges))

    def moments(self) -> tuple[float, float]:
        edges, mass = self.table()
        centres = (edges[1:] + edges[:-1]) / 2
        mean = float(mass @ centres)
        squares = mass * (centres - mean) ** 2
        converged = squares[np.abs(centres) > 1e8].sum() < 1e-3 * squares.sum()
        return mean, float(squares.sum()) if converged else np.inf


class Flip(Noise):
    """With this probability, replaces the label by one of the other classes, chosen evenly."""

    probability: float
    _numbers: ClassVar[tuple[str, ...]] = ("probability",)

    def __post_init__(self) -> None:
        self._check_number("probability", at_least=0, at_most=1)

    def label_kind(self, link_kind: str, size: int) -> str:
        if link_kind == "real":
            raise ValueError(
                "noise.Flip needs a link that gives ±1 or one-hot labels. "
                "For real labels use noise.Gaussian or noise.Mixture."
            )
        return link_kind

    def apply(self, clean: Floats, uniforms: Floats) -> Floats:
        if clean.ndim == 1:
            return np.where(uniforms < self.probability, -clean, clean)
        others = self.probability / (clean.shape[1] - 1)
        return _draw_class(np.where(clean > 0, 1 - self.probability, others), uniforms[:, 0])


class Logit(Noise):
    """P(label = +1) = 1/(1 + exp(−link(z))); for a vector link, the softmax over classes."""

    def label_kind(self, link_kind: str, size: int) -> str:
        return "binary" if size == 1 else "classes"

    def apply(self, clean: Floats, uniforms: Floats) -> Floats:
        if clean.ndim == 1:
            return np.where(uniforms < expit(clean), 1.0, -1.0)
        return _draw_class(softmax(clean, axis=1), uniforms[:, 0])


def _draw_class(chances: Floats, uniforms: Floats) -> Floats:
    index = (np.cumsum(chances, axis=1)[:, :-1] <= uniforms[:, None]).sum(axis=1)
    return np.asarray(np.eye(chances.shape[1])[index])
