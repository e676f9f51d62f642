"""Many steps of a recursion at once: Radau collocation, with differences for derivatives.

Over a block the state is a polynomial in the step, which obeys the recursion exactly at a few
steps. The last step is among them, so whatever relaxes quickly ends the block in balance.
"""

import functools
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import roots_jacobi

from quenched.support.checks import Floats


class Block(NamedTuple):
    """A polynomial is held by its values at the start and at the `stages`."""

    stages: Floats
    """Whole steps from the start. The last is the block's length less one."""
    difference: Floats
    """x(t + 1) − x(t) at the stages, from x(t) − x(0) at the stages."""
    to_series: Floats
    """From the values to the coefficients of Chebyshev's polynomials."""

    def at(self, offsets: Floats, values: Floats) -> Floats:
        """The polynomial through `values`, at `offsets` from the start."""
        places = 2 * offsets / self.stages[-1] - 1
        return np.asarray(
            chebyshev.chebvander(places, len(self.stages)) @ (self.to_series @ values)
        )


@functools.lru_cache(maxsize=512)
def block(length: int, order: int) -> Block:
    """A block with `order` stages. It needs a `length` of about order² or more."""
    inner = (roots_jacobi(order - 1, 1, 0)[0] + 1) / 2
    stages = np.round(np.append(inner, 1) * (length - 1))
    basis = chebyshev.chebvander(2 * np.append(0, stages) / stages[-1] - 1, order)
    to_series = np.linalg.inv(basis)
    # Taylor's series of a shift by one step: subtracting values would lose the digits of `length`.
    derivative = chebyshev.chebder(np.eye(order + 1), scl=2 / stages[-1])
    term, change = to_series, np.zeros_like(to_series)
    for k in range(1, order + 1):
        term = np.vstack([derivative @ term / k, np.zeros(order + 1)])
        change += term
    return Block(stages, (basis @ change)[1:, 1:], to_series)
