"""Optimisers: which samples a step uses, and how their gradient moves the weights.

The gradient is that of the sum of the losses in the batch, plus ridge·w. It is not divided by the
batch fraction. A rate or a temperature may be a function of the step, counted from 0.
"""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import jax
import numpy as np

from quenched.model import batches as sampling
from quenched.model.noun import Noun
from quenched.numerics import transformations
from quenched.numerics.precision import float64
from quenched.support import checks
from quenched.support.checks import Floats

__all__ = [
    "GD",
    "SGD",
    "Adam",
    "FreshBatches",
    "Langevin",
    "OnePass",
    "Optax",
    "PersistentSGD",
    "SignSGD",
]

Schedule = float | Callable[[Any], Any]

_CONVERSIONS = {
    "batch_size": "There is no batch_size, since n → ∞. Give the optimiser batch_fraction = "
    "batch_size/n, where n = alpha·d; a batch's gradient is a sum, so divide PyTorch's learning "
    "rate by batch_fraction·alpha. For a batch of a few samples use theory.least_squares.",
    "epochs": "There is no epochs. Pass steps = epochs/batch_fraction to training, and give the "
    'optimiser batches="reshuffled". The result has an epoch coordinate.',
}


def refuse_foreign_units(keywords: Iterable[str]) -> None:
    """Give the conversion for a keyword that other libraries have."""
    for keyword in keywords:
        if keyword in _CONVERSIONS:
            raise TypeError(_CONVERSIONS[keyword])


class Plan(NamedTuple):
    """An optimiser's schedules, with one value for each step."""

    rate: Floats
    heat: Floats
    """The standard deviation of the noise that is added to each weight after the update."""


class Optimizer(Noun):
    """A kind of optimiser gives `sampling`, `plan`, `init` and `update`.

    Weights are a (learner, weight) array of NumPy or JAX, and learners never interact.
    """

    linear: ClassVar[bool] = False
    """Whether `update` is linear in the gradient, the weights and a state shaped like them."""
    has_rate: ClassVar[bool] = True
    """False if the rates of `plan` only count the steps."""

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        refuse_foreign_units(keywords)
        return super().__new__(cls)

    def sampling(self) -> sampling.Batches:
        raise self.refusal("which samples its steps use")

    def plan(self, steps: int) -> Plan:
        raise self.refusal("what its learning rates are")

    def init(self, weights: Any) -> Any:
        """The first state: any pytree."""
        return ()

    def update(self, weights: Any, gradient: Any, state: Any, step: Any, rate: Any) -> Any:
        """The new weights and the new state."""
        raise self.refusal("how it updates the weights")

    def require_elementwise(self) -> None:
        """Raise unless each weight's update depends on that weight alone."""
        transformations.require_elementwise(repr(self), self.init, self.update)

    @property
    def gain(self) -> float:
        """How far a steady unit gradient moves a weight in a step of rate 1, once it settles."""
        return 1.0


class Scheduled(Optimizer):
    """An optimiser with a learning rate."""

    learning_rate: Schedule
    _numbers: ClassVar[tuple[str, ...]] = (
        *("learning_rate", "batch_fraction", "persistence", "temperature", "momentum"),
        *("b1", "b2", "eps", "weight_decay"),
    )

    def __post_init__(self) -> None:
        if not callable(self.learning_rate):
            self._check("learning_rate", above=0)
        self.sampling().check(np.zeros(0) if callable(self.learning_rate) else self.plan(1).rate)

    def _check(self, name: str, **bounds: Any) -> None:
        self._set(**{name: checks.number(name, getattr(self, name), **bounds)})

    def plan(self, steps: int) -> Plan:
        rate = tabulate("learning_rate", self.learning_rate, np.arange(steps))
        return Plan(rate, 0 * rate)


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


class _MiniBatches(Optimizer):
    _static: ClassVar[tuple[str, ...]] = ("batches",)
    if TYPE_CHECKING:

        @property
        def batch_fraction(self) -> float: ...

        @property
        def batches(self) -> str: ...

    def _check_batches(self) -> None:
        fraction = _checked_fraction(self.batch_fraction)
        self._set(batch_fraction=fraction)
        checks.choice("batches", self.batches, ["independent", "reshuffled", "cyclic"])
        parts = round(1 / fraction)
        if self.batches != "independent" and abs(parts * fraction - 1) > 1e-6:
            raise ValueError(
                f"batches={self.batches!r} needs a whole number of batches in an epoch, and "
                f"1/batch_fraction is {1 / fraction:.4g}. Use batch_fraction=1/{parts}."
            )

    def sampling(self) -> sampling.Batches:
        if self.batch_fraction == 1:
            return sampling.Batches()
        if self.batches == "independent":
            return sampling.Independent(self.batch_fraction)
        return sampling.Epochs(1 / round(1 / self.batch_fraction), self.batches == "reshuffled")


def _checked_fraction(fraction: Any) -> float:
    hint = "It is the share of the samples in a batch: divide a batch size by n."
    return checks.number("batch_fraction", fraction, above=0, at_most=1, hint=hint)


class HeavyBall(Scheduled):
    """velocity ← momentum·velocity − rate·gradient, then w ← w + velocity."""

    linear: ClassVar[bool] = True
    if TYPE_CHECKING:

        @property
        def momentum(self) -> float: ...

    def __post_init__(self) -> None:
        self._check("momentum", at_least=0, below=1)
        super().__post_init__()

    def sampling(self) -> sampling.Batches:
        return sampling.Batches()

    def init(self, weights: Any) -> Any:
        return 0 * weights

    def update(self, weights: Any, gradient: Any, state: Any, step: Any, rate: Any) -> Any:
        velocity = self.momentum * state - rate * gradient
        return weights + velocity, velocity

    def require_elementwise(self) -> None:
        return

    @property
    def gain(self) -> float:
        return 1 / (1 - self.momentum)


class _MayLookAhead(HeavyBall):
    _static: ClassVar[tuple[str, ...]] = ("nesterov",)
    if TYPE_CHECKING:

        @property
        def nesterov(self) -> bool: ...

    def __post_init__(self) -> None:
        self._set(nesterov=checks.flag("nesterov", self.nesterov))
        super().__post_init__()

    def update(self, weights: Any, gradient: Any, state: Any, step: Any, rate: Any) -> Any:
        if not self.nesterov:
            return super().update(weights, gradient, state, step, rate)
        trace = self.momentum * state + gradient
        return weights - rate * (gradient + self.momentum * trace), trace


class GD(_MayLookAhead):
    r"""Full-batch gradient descent: $v \leftarrow \mu v - \eta g$, then $w \leftarrow w + v$.

    Parameters
    ----------
    learning_rate
        η: a number, or a function of the step.
    momentum
        μ, below 1.
    nesterov
        Use v ← μv + g and w ← w − η(g + μv) instead, as `optax.sgd` does.

    Examples
    --------
    >>> warm_up = qn.optim.GD(lambda step: min(0.02 * (step + 1), 0.2), momentum=0.9)
    """

    momentum: float = 0.0
    nesterov: bool = False


class SGD(_MiniBatches, _MayLookAhead):
    """`GD` on a share of the samples at each step.

    Parameters
    ----------
    learning_rate, momentum, nesterov
        As in `GD`.
    batch_fraction
        The batch size over n.
    batches
        "independent" puts each sample in each batch with that probability. "reshuffled" makes
        epochs of 1/batch_fraction batches, a whole number; "cyclic" keeps their first order.

    Examples
    --------
    >>> eight_batches = qn.optim.SGD(0.5, batch_fraction=1 / 8, batches="reshuffled")
    """

    batch_fraction: float
    momentum: float = 0.0
    nesterov: bool = False
    batches: str = "independent"
    _static: ClassVar[tuple[str, ...]] = ("nesterov", "batches")

    def __post_init__(self) -> None:
        self._check_batches()
        super().__post_init__()


class PersistentSGD(HeavyBall):
    """SGD whose samples enter the batch with probability η/τ in a step, and stay for a while.

    They leave with probability (1 − b)η/(bτ), which keeps a share b inside. τ = η/b is plain SGD.

    Parameters
    ----------
    learning_rate, momentum
        As in `GD`.
    batch_fraction
        b.
    persistence
        τ, the mean time outside the batch. It must be at least η·max(1, (1 − b)/b).

    Examples
    --------
    >>> slow_batches = qn.optim.PersistentSGD(0.05, batch_fraction=0.3, persistence=2)
    """

    batch_fraction: float
    persistence: float
    momentum: float = 0.0

    def __post_init__(self) -> None:
        self._set(batch_fraction=_checked_fraction(self.batch_fraction))
        self._check("persistence", above=0)
        super().__post_init__()

    def sampling(self) -> sampling.Batches:
        return sampling.Persistent(self.batch_fraction, self.persistence)


class Langevin(HeavyBall):
    r"""`GD`, with $\sqrt{2T\eta}\,N(0, I)$ added to the weights (not the velocity) at each step.

    Parameters
    ----------
    learning_rate, momentum
        As in `GD`.
    temperature
        T: a number, or a function of the step.

    Examples
    --------
    >>> quench = qn.optim.Langevin(0.01, lambda step: 1.0 if step < 500 else 0.0)
    """

    temperature: Schedule
    momentum: float = 0.0

    def __post_init__(self) -> None:
        if not callable(self.temperature):
            self._check("temperature", at_least=0)
        super().__post_init__()

    def plan(self, steps: int) -> Plan:
        rate = super().plan(steps).rate
        temperature = tabulate("temperature", self.temperature, np.arange(steps))
        return Plan(rate, np.sqrt(2 * temperature * rate))


class FreshBatches(HeavyBall):
    """`GD` on alpha·d new samples at every step.

    Parameters
    ----------
    learning_rate, momentum
        As in `GD`.

    Examples
    --------
    >>> never_reused = qn.optim.FreshBatches(0.2)
    """

    momentum: float = 0.0

    def sampling(self) -> sampling.Batches:
        return sampling.Fresh()


class OnePass(HeavyBall):
    """One new sample at a time, with ridge/d each. It is the optimiser of `online`.

    Parameters
    ----------
    learning_rate
        A number, or a function of `alpha`, the samples so far over d.
    momentum
        As in `GD`.

    Examples
    --------
    >>> annealed = qn.optim.OnePass(lambda alpha: 1 / (1 + alpha))
    """

    momentum: float = 0.0

    def sampling(self) -> sampling.Batches:
        return sampling.Single()


class Adam(_MiniBatches, Scheduled):
    r"""$w \leftarrow w - \eta\,(\hat m/(\sqrt{\hat v} + \epsilon) + \lambda w)$, as `optax.adamw`.

    m̂ and v̂ are the bias-corrected moving means of the gradient and of its square. Adam sees the
    coordinates, and in these a spectrum's covariance is diagonal.

    Parameters
    ----------
    learning_rate
        η: a number, or a function of the step.
    batch_fraction, batches
        As in `SGD`.
    b1, b2
        The decay factors of the two means.
    eps
        ε.
    weight_decay
        λ. It also acts on a learnt bias or readout, which the problem's ridge does not.

    Examples
    --------
    >>> adam = qn.optim.Adam(0.03, batch_fraction=0.25, batches="reshuffled")
    """

    batch_fraction: float = 1
    b1: float = 0.9
    b2: float = 0.999
    eps: float = 1e-8
    weight_decay: float = 0
    batches: str = "independent"

    def __post_init__(self) -> None:
        self._check_batches()
        self._check("b1", at_least=0, below=1)
        self._check("b2", at_least=0, below=1)
        self._check("eps", above=0)
        self._check("weight_decay", at_least=0)
        super().__post_init__()

    def init(self, weights: Any) -> Any:
        return 0 * weights, 0 * weights

    def update(self, weights: Any, gradient: Any, state: Any, step: Any, rate: Any) -> Any:
        mean = self.b1 * state[0] + (1 - self.b1) * gradient
        square = self.b2 * state[1] + (1 - self.b2) * gradient**2
        size = (square / (1 - self.b2 ** (step + 1))) ** 0.5 + self.eps
        move = rate / (1 - self.b1 ** (step + 1)) * mean / size
        return (1 - rate * self.weight_decay) * weights - move, (mean, square)


class SignSGD(_MiniBatches, Scheduled):
    r"""$w \leftarrow w - \eta\,\mathrm{sign}(g)$, weight by weight.

    Parameters
    ----------
    learning_rate
        η: a number, or a function of the step.
    batch_fraction, batches
        As in `SGD`.

    Examples
    --------
    >>> signs = qn.optim.SignSGD(0.03, batch_fraction=0.25)
    """

    batch_fraction: float = 1
    batches: str = "independent"

    def __post_init__(self) -> None:
        self._check_batches()
        super().__post_init__()

    def update(self, weights: Any, gradient: Any, state: Any, step: Any, rate: Any) -> Any:
        return weights - rate * gradient.__array_namespace__().sign(gradient), state


class Optax(_MiniBatches):
    """Any Optax transformation, applied to all the parameters as one vector.

    The theory refuses one that couples weights, such as clipping by the global norm. The learning
    rate is hidden inside, so `time` counts steps, and a lasso is refused.

    Parameters
    ----------
    transformation
        An `optax.GradientTransformation`.
    batch_fraction, batches
        As in `SGD`.

    Examples
    --------
    >>> import optax
    >>> rmsprop = qn.optim.Optax(optax.rmsprop(0.01), batch_fraction=0.5)
    """

    transformation: Any
    batch_fraction: float = 1
    batches: str = "independent"
    has_rate: ClassVar[bool] = False

    def __post_init__(self) -> None:
        self._check_batches()
        transformations.compiled(self.transformation)

    def staged(self) -> Self:
        copy = super().staged()
        copy._set(transformation=transformations.compiled(self.transformation))
        return copy

    def plan(self, steps: int) -> Plan:
        return Plan(np.ones(steps), np.zeros(steps))

    def init(self, weights: Any) -> Any:
        return transformations.compiled(self.transformation).start(weights)

    def update(self, weights: Any, gradient: Any, state: Any, step: Any, rate: Any) -> Any:
        return transformations.compiled(self.transformation).step(weights, gradient, state)
