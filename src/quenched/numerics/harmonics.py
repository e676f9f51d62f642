"""Spherical harmonics in d dimensions, as functions of the cosine with one fixed direction."""

import math

import numpy as np

from quenched.numerics.panels import panel_rule
from quenched.support.checks import Floats

MAX_DEGREE = 600
_MOST_HARMONICS = 1e18
"""Rounding in a coefficient grows as the square root of its degree's multiplicity."""


def multiplicities(d: int) -> Floats:
    """The number of harmonics of degree 0, 1, …, as far as double precision can resolve them."""
    counts = [1, d]
    while len(counts) <= MAX_DEGREE:
        degree = len(counts)
        count = math.comb(d + degree - 1, degree) - math.comb(d + degree - 3, degree - 2)
        if count > _MOST_HARMONICS:
            break
        counts.append(count)
    return np.array(counts, float)


def quadrature(d: int) -> tuple[Floats, Floats]:
    """Nodes and weights for the cosine of a uniform point. A panel ends at 0, for kinks there."""
    reach = min(np.pi / 2, 16 / np.sqrt(d - 2))
    latitudes, weights = panel_rule(reach * np.linspace(-1, 1, 1025), 12)
    cosines = np.sin(latitudes)
    logarithm = np.log1p(-2 * np.sin(latitudes / 2) ** 2)
    density = weights * np.exp((d - 2) * logarithm)
    return cosines, density / density.sum()


def zonal(d: int, degrees: int, cosines: Floats) -> Floats:
    """(degree, point): Gegenbauer's polynomials, orthonormal under the law of the cosine."""
    values = np.ones((degrees, len(cosines)))
    previous = 0.0
    for k in range(1, degrees):
        step = math.sqrt(k * (k + d - 3) / ((2 * k + d - 2) * (2 * k + d - 4)))
        values[k] = (cosines * values[k - 1] - previous * values[k - 2]) / step
        previous = step
    return values
