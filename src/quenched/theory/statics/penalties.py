"""The prior side: ridge under any covariance or random features, and any penalty entry by entry."""

import operator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from quenched.model.feature_map import Hermite
from quenched.model.penalty import Penalty
from quenched.model.priors import Components
from quenched.model.spectrum import Spectrum
from quenched.numerics.gaussians import normal_density
from quenched.numerics.panels import panel_rule
from quenched.support.checks import Floats
from quenched.theory.statics.sides import Fields, Forces, PriorSide

_EDGES = np.array([-12.0, -7, -3.5, 0, 3.5, 7, 12])


class Gains(NamedTuple):
    """m = m̂·overlap, q − m² = m̂²·misfit + q̂·variance, ‖w‖² = m̂²·signal_norm + q̂·noise_norm."""

    response: float
    overlap: float
    misfit: float
    variance: float
    signal_norm: float
    noise_norm: float


class Ridge(PriorSide):
    """Inputs with a spectrum, seen directly or through p = d/`narrowness` random features.

    The features' covariance is κ₁²FΣFᵀ/d + κ*², and all its resolvent traces follow from one
    number, the effective ridge χ = λ + V̂(κ*² + χκ₁²⟨s/(χ + V̂κ₁²s)⟩)·d/p. Without features χ = λ.
    """

    def __init__(
        self, spectrum: Spectrum, features: Hermite | None = None, narrowness: float = 0.0
    ) -> None:
        self.narrowness, self.per_weight = narrowness, narrowness if features else 1.0
        linear, self.rest = (features.slope**2, features.rest) if features else (1.0, 0.0)
        seen, fractions, signal = linear * spectrum.eigenvalues, spectrum.fractions, spectrum.signal
        present = np.append(seen[fractions > 0], self.rest)
        self.rank = float(fractions @ (seen > 0))
        self.unexplained = spectrum.unexplained
        self.mean_eigenvalue = float(fractions @ seen + self.rest)
        self.least_eigenvalue = float(present[present > 0].min())
        # With one eigenvalue, scalars take the place of arrays that would cost ten times as much.
        single = len(seen) == 1
        self._spectrum: Any = [x[0] if single else x for x in (seen, fractions, signal)]
        self._dot: Any = operator.mul if single else np.dot

    def fields(self, forces: Forces, penalty: Penalty) -> tuple[Fields, Floats]:
        rows = []
        signals = np.vecdot(forces.signal, forces.signal)
        for signal2, noise, stiffness in zip(signals, forces.noise, forces.stiffness, strict=True):
            gains = self.gains(stiffness, penalty.ridge)
            spread = signal2 * gains.misfit + noise * gains.variance
            norm2 = signal2 * gains.signal_norm + noise * gains.noise_norm
            rows.append((gains.overlap, spread, gains.response, norm2))
        table = np.array(rows)
        return Fields(forces.signal * table[:, :1], table[:, 1], table[:, 2]), table[:, 3]

    def gains(self, stiffness: float, ridge: float) -> Gains:
        (seen, fractions, signal), dot = self._spectrum, self._dot
        chi = self._effective_ridge(stiffness, ridge) if self.narrowness else np.float64(ridge)
        inverse = 1 / (chi + stiffness * seen)
        passed = seen * inverse
        overlap, squares = dot(signal, passed), dot(fractions, passed * passed)
        misfit = dot(signal, (passed - overlap) ** 2) + self.unexplained * overlap**2
        # Minus the derivatives of the overlap and of V in χ; then those of χ in λ and in V̂.
        overlap_fall = dot(signal, passed * inverse)
        response_fall = dot(fractions, passed * inverse) + self.rest / chi**2
        by_ridge = 1 / (1 - self.narrowness * stiffness**2 * squares)
        by_stiffness = self.narrowness * chi**2 * response_fall * by_ridge
        return Gains(
            dot(fractions, passed) + self.rest / chi,
            overlap,
            misfit + overlap_fall * by_stiffness,
            squares + response_fall * by_stiffness,
            overlap_fall * by_ridge * self.per_weight,
            response_fall * by_ridge * self.per_weight,
        )

    def _effective_ridge(self, stiffness: float, ridge: float) -> np.float64:
        """Newton's method on a convex function, from above, where it cannot overshoot."""
        loaded, shares = stiffness * self._spectrum[0], self.narrowness * self._spectrum[1]
        floor = ridge + self.narrowness * stiffness * self.rest
        chi = ridge + self.narrowness * stiffness * self.mean_eigenvalue
        for _ in range(200):
            fitted, last = loaded / (chi + loaded), chi
            chi = floor + chi * self._dot(shares, fitted * chi / (chi + loaded))
            chi /= 1 - self._dot(shares, fitted * fitted)
            if not last - chi > 1e-9 * chi:
                break
        return np.float64(chi)


@dataclass
class EntryByEntry(PriorSide):
    """Isotropic inputs of variance Δ: w is the proximal point of √Δ(m̂w* + √q̂ξ)/(λ + ΔV̂)."""

    teacher: Components
    """The law of w*, scaled to a second moment of 1."""
    mean_eigenvalue: float
    least_eigenvalue: float

    def fields(self, forces: Forces, penalty: Penalty) -> tuple[Fields, Floats]:
        signal, noise = forces.signal[0, 0], forces.noise[0]
        scale = self.mean_eigenvalue
        stiffness = penalty.ridge / scale + forces.stiffness[0]
        threshold, step = penalty.kink / scale**0.5, 1 / (scale * stiffness)
        parts = []
        for weight, mean, variance in zip(*self.teacher, strict=True):
            deviation = (signal**2 * variance + noise) ** 0.5
            kinks = (np.array([-threshold, threshold]) - signal * mean) / deviation
            x, widths = panel_rule(np.r_[_EDGES, np.clip(kinks, -12, 12)])
            field = signal * mean + deviation * x
            student = scale**0.5 * penalty.proximal(scale**0.5 * step * field, step)
            teacher = mean + signal * variance / deviation * x
            unseen = np.full_like(x, variance * noise / deviation**2)
            parts.append([weight * widths * normal_density(x), student, teacher, unseen])
        weights, student, teacher, unseen = np.concatenate(parts, axis=1)
        m = weights @ (student * teacher)
        spread = weights @ ((student - m * teacher) ** 2 + m * m * unseen)
        response = weights @ (student != 0) / stiffness
        fields = Fields(np.array([[m]]), np.array([spread]), np.array([response]))
        return fields, fields.variance / scale
