"""The static shapes of the kernel. Two runs with equal layouts share one compilation."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from quenched.support.checks import Floats

BLOCKS_PER_CALL = 16
HOLDING_TIMES = 4
"""How many of a persistent sample's uniform numbers come from the Sobol net."""
CURVATURE_PARTICLES = 2048


@dataclass(frozen=True)
class Layout:
    particles: int
    units: int
    replicas: int
    directions: int
    batches: str
    poles: int
    """Moving sums that summarise the history of each row."""
    curvatures: bool = False
    """Whether to record the loss's second derivative, for the response."""

    @property
    def rows(self) -> int:
        """Weight vectors: replica 0's units, then replica 1's."""
        return self.units * self.replicas

    @property
    def fresh(self) -> bool:
        return self.batches == "fresh"

    @property
    def block(self) -> int:
        """Steps between compressions. Fresh data are forgotten after every step."""
        return 1 if self.fresh else 8

    @property
    def kept(self) -> int:
        """Slots that survive a compression: the sums, and the start or the teacher's fields."""
        return 0 if self.fresh else self.rows * self.poles + max(self.rows, self.directions)

    @property
    def slots(self) -> int:
        return self.kept + self.block * self.rows

    @property
    def old_axes(self) -> int:
        """The span of the kept e and f, the weights, their velocities and the applied field."""
        return 2 * self.kept + 2 * self.rows + self.units

    @property
    def axes(self) -> int:
        """Each step takes one new axis per row for the gradient's noise, and one for the heat."""
        return self.old_axes + 2 * self.block * self.rows

    @property
    def sobol_normals(self) -> int:
        """How many noise vectors come from the Sobol net. Later ones are pseudo-random."""
        return self.rows if self.fresh else self.rows * max(32 // self.rows, 8)

    @property
    def work_per_step(self) -> float:
        """The cost of a step, in units of what one particle of one linear unit costs."""
        return self.particles * self.rows * (1 + self.slots / 21) / 2 + self.slots**3 / 20

    @property
    def bytes_per_run(self) -> int:
        return 4 * self.particles * (5 * self.slots + 2 * self.sobol_normals + 20 * self.rows)


def default_poles(steps: int) -> int:
    """At least one time scale per octave, in a few classes so that `steps` seldom recompiles."""
    return 12 if steps <= 2**9 else 18 if steps <= 2**15 else 24


def moving_sums(steps: int, poles: int, active: int) -> tuple[Floats, Floats]:
    """Decay factors and gains of `active` sums, with time scales up to the run's; the rest idle."""
    scales = np.geomspace(1, max(steps, 2), active - 2)
    decay, gain = np.r_[0, -0.5, 1 - 1 / scales[1:], 1], np.r_[1, 1, 1 / scales[1:], 1]
    return np.pad(decay, (0, poles - active)), np.pad(gain, (0, poles - active))


class History(NamedTuple):
    """How finely a run keeps the past."""

    poles: int
    """How many of the layout's moving sums are in use."""
    resolution: float


def history_of(poles: int) -> History:
    """The sums, with the share of a vector's norm that must be new for it to join a basis.

    A smaller share than the poles can hold does harm: the basis overflows with detail, and
    compression then forgets directions that grow to matter.
    """
    return History(poles, 3e-4 * math.sqrt(12 / poles))
