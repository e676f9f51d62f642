"""The prior side: ridge under any covariance or random features, and the lasso."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from quenched.model.features import Hermite
from quenched.model.priors import Components
from quenched.numerics.quadrature import normal_density, panel_rule
from quenched.support.checks import Floats
from quenched.theory.statics.sides import Fields, Forces, PriorSide


class Gains(NamedTuple):
    """m = m̂·overlap, q − m² = m̂²·misfit + q̂·variance, ‖w‖² = m̂²·signal_norm + q̂·noise_norm."""

    response: float
    overlap: float
    misfit: float
    variance: float
    signal_norm: float
    noise_norm: float


@dataclass(frozen=True)
class Ridge(PriorSide):
    """Inputs with a spectrum, seen directly or through p = d/`narrowness` random features.

    The features' covariance is κ₁²FΣFᵀ/d + κ*², and all its resolvent traces follow from one
    number, the effective ridge χ = λ + V̂(κ*² + χκ₁²⟨s/(χ + V̂κ₁²s)⟩)·d/p. Without features χ = λ.
    """

    eigenvalues: Floats
    fractions: Floats
    signal: Floats
    features: Hermite | None = None
    narrowness: float = 0.0

    def __post_init__(self) -> None:
        linear, rest = (self.features.slope**2, self.features.rest) if self.features else (1, 0)
        seen = linear * self.eigenvalues
        least = np.append(seen[self.fractions > 0], rest)
        vars(self).update(
            _seen=seen,
            _rest=rest,
            _unexplained=max(1 - self.signal.sum(), 0),
            mean_eigenvalue=float(self.fractions @ seen + rest),
            least_eigenvalue=float(least[least > 0].min()),
        )

    def fields(self, forces: Forces, ridge: float, lasso: float) -> tuple[Fields, Floats]:
        gains = Gains(*np.array([self.gains(each, ridge) for each in forces.stiffness]).T)
        signal2 = (forces.signal * forces.signal).sum(axis=1)
        fields = Fields(
            forces.signal * np.asarray(gains.overlap)[:, None],
            signal2 * gains.misfit + forces.noise * gains.variance,
            np.asarray(gains.response),
        )
        return fields, signal2 * gains.signal_norm + forces.noise * gains.noise_norm

    def gains(self, stiffness: float, ridge: float) -> Gains:
        seen, rest, narrowness = vars(self)["_seen"], vars(self)["_rest"], self.narrowness
        chi = self._effective_ridge(stiffness, ridge) if narrowness else ridge
        inverse = 1 / (chi + stiffness * seen)
        passed = seen * inverse
        overlap = self.signal @ passed
        centred = passed - overlap
        weighted = self.fractions * passed
        # Minus the derivatives of the overlap and of V in χ, and those of χ in λ and V̂.
        overlap_fall = self.signal @ (passed * inverse)
        response_fall = weighted @ inverse + rest / chi**2
        squares = weighted @ passed
        by_ridge = 1 / (1 - narrowness * stiffness**2 * squares)
        by_stiffness = narrowness * chi**2 * response_fall * by_ridge
        per_weight = by_ridge * (narrowness if self.features else 1)
        misfit = self.signal @ (centred * centred) + vars(self)["_unexplained"] * overlap**2
        return Gains(
            weighted.sum() + rest / chi,
            overlap,
            misfit + overlap_fall * by_stiffness,
            squares + response_fall * by_stiffness,
            overlap_fall * per_weight,
            response_fall * per_weight,
        )

    def _effective_ridge(self, stiffness: float, ridge: float) -> float:
        """Newton's method on a convex function, from above, where it cannot overshoot."""
        loaded = stiffness * vars(self)["_seen"]
        floor = ridge + self.narrowness * stiffness * vars(self)["_rest"]
        chi = ridge + self.narrowness * stiffness * self.mean_eigenvalue
        for _ in range(200):
            fitted = loaded / (chi + loaded)
            weighted = self.narrowness * self.fractions * fitted
            last, chi = (
                chi,
                (floor + chi * (weighted @ (chi / (chi + loaded)))) / (1 - weighted @ fitted),
            )
            if last - chi < 1e-9 * chi:
                break
        return float(chi)


@dataclass(frozen=True)
class Lasso(PriorSide):
    """Isotropic inputs of variance Δ: w = soft(√Δ(m̂w* + √q̂ξ), lasso)/(λ + ΔV̂), entry by entry."""

    teacher: Components
    """The law of w*, scaled to a second moment of 1."""
    mean_eigenvalue: float
    least_eigenvalue: float

    def fields(self, forces: Forces, ridge: float, lasso: float) -> tuple[Fields, Floats]:
        signal, noise = forces.signal[0, 0], forces.noise[0]
        scale = self.mean_eigenvalue
        threshold, stiffness = lasso / scale**0.5, ridge / scale + forces.stiffness[0]
        parts = []
        for weight, mean, variance in zip(*self.teacher, strict=True):
            deviation = (signal**2 * variance + noise) ** 0.5
            kinks = (np.array([-threshold, threshold]) - signal * mean) / deviation
            x, widths = panel_rule(np.sort(np.r_[_EDGES, np.clip(kinks, -12, 12)]))
            field = signal * mean + deviation * x
            student = (field - np.clip(field, -threshold, threshold)) / stiffness
            teacher = mean + signal * variance / deviation * x
            unseen = np.full_like(x, variance * noise / deviation**2)
            parts.append([weight * widths * normal_density(x), student, teacher, unseen])
        weights, student, teacher, unseen = np.concatenate(parts, axis=1)
        m = weights @ (student * teacher)
        spread = weights @ ((student - m * teacher) ** 2 + m * m * unseen)
        response = weights @ (student != 0) / stiffness
        fields = Fields(np.array([[m]]), np.array([spread]), np.array([response]))
        return fields, fields.variance / scale


_EDGES = np.array([-12.0, -7, -3.5, 0, 3.5, 7, 12])
