"""Optimisers: velocity ← momentum·velocity − rate·gradient, then w ← w + velocity.

The gradient is that of the sum of the losses in the batch, plus the penalty. It is not divided by
the batch fraction. A rate or a temperature may be a function of the step, counted from 0.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import jax
import numpy as np

from quenched.model.noun import Noun
from quenched.numerics.precision import float64
from quenched.support import checks
from quenched.support.checks import Floats

__all__ = ["GD", "SGD", "FreshBatches", "Langevin", "OnePass", "PersistentSGD"]

Schedule = float | Callable[[Any], Any]


class Plan(NamedTuple):
    """What an optimiser does at each step."""

    rate: Floats
    temperature: Floats
    enter: Floats
    """The chance that a sample outside this step's batch is in the next."""
    stay: Floats
    """The chance that a sample in this step's batch is in the next."""


class Optimizer(Noun):
    learning_rate: Schedule

    batches: ClassVar[str] = "full"
    """How samples are used: "full", "independent", "persistent", "fresh" or "single"."""
    _numbers: ClassVar[tuple[str, ...]] = (
        "learning_rate",
        "batch_fraction",
        "persistence",
        "temperature",
        "momentum",
    )
    if TYPE_CHECKING:

        @property
        def momentum(self) -> float: ...

    def __post_init__(self) -> None:
        self._check("momentum", at_least=0, below=1)
        if not callable(self.learning_rate):
            self._check("learning_rate", above=0)

    def _check(self, name: str, **bounds: Any) -> None:
        self._set(**{name: checks.number(name, getattr(self, name), **bounds)})

    def _check_batch_fraction(self) -> None:
        hint = "It is the share of the samples in a batch: divide a batch size by n."
        self._check("batch_fraction", above=0, at_most=1, hint=hint)

    @property
    def fraction(self) -> float:
        """The share of the samples in a batch."""
        return float(getattr(self, "batch_fraction", 1.0))

    def plan(self, steps: int) -> Plan:
        clock = np.arange(steps)
        rate = tabulate("learning_rate", self.learning_rate, clock)
        temperature = tabulate("temperature", getattr(self, "temperature", 0.0), clock)
        return Plan(rate, temperature, *self._transitions(rate))

    def _transitions(self, rate: Floats) -> tuple[Floats, Floats]:
        return np.full_like(rate, self.fraction), np.full_like(rate, self.fraction)


@float64
def tabulate(name: str, schedule: Schedule, clock: np.ndarray) -> Floats:
    """A number, or a function of the clock, as one checked value for each tick."""
    if not callable(schedule) or not len(clock):
        return np.full(len(clock), 0.0 if callable(schedule) else schedule)
    try:
        values = np.asarray(jax.vmap(schedule)(clock))
    except Exception:
        # Plain Python, with if or math, is welcome in a schedule.
        values = np.asarray([schedule(tick) for tick in clock.tolist()])
    hint = "Every value of the schedule must be so."
    return checks.array(name, values, at_least=0, hint=hint)


class GD(Optimizer):
    """Full-batch gradient descent."""

    momentum: float = 0.0


class SGD(Optimizer):
    """Each sample is in each step's batch independently, with probability `batch_fraction`."""

    batch_fraction: float
    momentum: float = 0.0
    batches: ClassVar[str] = "independent"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_batch_fraction()


class PersistentSGD(Optimizer):
    """Each sample enters the batch with probability rate/persistence in a step.

    It leaves at the pace that keeps a share `batch_fraction` inside. So `persistence` is the mean
    time outside the batch, and persistence = rate/batch_fraction is plain SGD.
    """

    batch_fraction: float
    persistence: float
    momentum: float = 0.0
    batches: ClassVar[str] = "persistent"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_batch_fraction()
        self._check("persistence", above=0)
        if not callable(self.learning_rate):
            self._transitions(np.array([self.learning_rate]))

    def _transitions(self, rate: Floats) -> tuple[Floats, Floats]:
        odds_outside = (1 - self.batch_fraction) / self.batch_fraction
        shortest = rate.max(initial=0) * max(1, odds_outside)
        if self.persistence < shortest * (1 - 1e-12):
            raise ValueError(
                f"persistence={self.persistence:g} is too short for learning_rate={rate.max():g} "
                f"and batch_fraction={self.batch_fraction:g}: samples would have to switch more "
                f"than once a step. Use a persistence of at least {shortest:g}, or a smaller rate."
            )
        enter = np.minimum(rate / self.persistence, 1)
        return enter, np.maximum(1 - odds_outside * enter, 0)


class Langevin(Optimizer):
    """Gradient descent, with √(2·temperature·rate)·N(0, I) added to each step of the weights."""

    temperature: Schedule
    momentum: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.temperature):
            self._check("temperature", at_least=0)


class FreshBatches(Optimizer):
    """Gradient descent on alpha·d new samples at every step."""

    momentum: float = 0.0
    batches: ClassVar[str] = "fresh"


class OnePass(Optimizer):
    """One new sample at a time, with ridge/d each. The rate may be a function of `alpha`."""

    momentum: float = 0.0
    batches: ClassVar[str] = "single"
