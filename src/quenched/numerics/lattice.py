"""Randomly shifted lattice rules, which beat Sobol points on smooth periodic integrands."""

import functools

import numpy as np

from quenched.support.checks import Floats

_GENERATORS = {2039: 7, 8191: 17, 32749: 2, 131071: 3}
"""Primes, each with a generator of its multiplicative group."""
SIZES = tuple(_GENERATORS)


def lattice(rng: np.random.Generator, dimensions: int, count: int) -> Floats:
    """(dimensions, count) numbers strictly between 0 and 1, for a `count` among SIZES."""
    points = np.outer(_steps(dimensions, count), np.arange(count)) % count / count
    return np.asarray(np.clip((points + rng.random((dimensions, 1))) % 1, 1e-16, 1 - 1e-16))


@functools.cache
def _steps(dimensions: int, count: int) -> tuple[int, ...]:
    """Choose each coordinate's step in turn, to minimise the worst-case error.

    In the order of the generator's powers, the errors of all candidates are one correlation.
    """
    powers = np.ones(1, np.int64)
    while len(powers) < count - 1:
        powers = np.r_[powers, powers * pow(_GENERATORS[count], len(powers), count) % count]
    x = powers[: count - 1] / count
    kernel = 12 * (x**2 - x + 1 / 6)
    steps, product = [1], 1 + kernel
    for _ in range(dimensions - 1):
        errors = np.fft.irfft(np.fft.rfft(kernel) * np.fft.rfft(product).conj(), count - 1)
        # Equivalent candidates tie, and rounding must not choose between them.
        best = int(np.argmax(errors <= errors.min() + 1e-9 * np.ptp(errors)))
        steps.append(int(powers[best]))
        product *= 1 + np.roll(kernel, -best)
    return tuple(steps)
