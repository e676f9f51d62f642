"""Reading a teacher's link and noise: which integrals they call for, and where those break."""

import functools

import numpy as np
from scipy.special import expit

from quenched.model import noise as noises
from quenched.model.teacher import Teacher
from quenched.numerics.breaks import Trace, trace
from quenched.numerics.functions import Staged, evaluate, stage
from quenched.numerics.gaussians import normal_density
from quenched.numerics.panels import panel_rule
from quenched.numerics.quadrature import integrate
from quenched.probes.convexity import along
from quenched.support.checks import Floats
from quenched.support.errors import UnsupportedError
from quenched.theory.statics.label_chance import Steps
from quenched.theory.statics.scalar import BINARY, Nested, Outer, ScalarChannel, Staircase
from quenched.theory.statics.scalar_loss import ScalarLoss

_LINK_GRID = np.linspace(-11.03, 11.02, 1024)
_NOISE_GRID = 1e-3 * np.sinh(np.linspace(-20.1, 20.2, 256))
_TEACHER_EDGES = np.array([-11, -7, -3.5, 0, 3.5, 7, 11])
_FAR = 1e11


def scalar_channel(teacher: Teacher, loss: Staged) -> ScalarChannel | None:
    """The exact channel of a staged teacher with one direction and one output, if there is one."""
    norm = teacher.prior.second_moment**0.5
    link = _trace(teacher)
    line = _straight_line(link)
    noise = teacher.noise
    if isinstance(noise, noises.Logit) or teacher.label_kind == "binary":
        return _binary_channel(teacher, ScalarLoss(loss, BINARY), link, line)
    if not _depends_on_residual(loss):
        return None
    loss = ScalarLoss(loss, [0.0])
    if isinstance(noise, noises.Additive):
        if line is None:
            return None
        outer = _over_noise(stage("log_density", noise.log_density, ((),)), line[1])
        return Nested(loss, norm, np.zeros(1, int), np.zeros(1), outer, False, line[0])
    assert noise is None or isinstance(noise, noises.AddedNoise)
    weights, _, variances = (noise or noises.Gaussian(0.0)).components()
    kinds = np.zeros(len(weights), int)
    if line is not None:
        outer = Outer(np.zeros((0, 0)), lambda _: (weights[None], line[1:]))
        return Nested(loss, norm, kinds, variances, outer, False, line[0])

    def terms(nu: Floats) -> tuple[Floats, Floats]:
        return np.outer(normal_density(nu), weights), teacher.clean_label(norm * nu[:, None])

    return Nested(loss, norm, kinds, variances, Outer(_edges(link, _TEACHER_EDGES), terms), True)


def _straight_line(link: Trace) -> Floats | None:
    """The slope and the intercept of a link that is affine."""
    if link.jumps.any() or np.ptp(link.derivative) > 1e-13 * np.abs(link.derivative).max():
        return None
    intercept = np.interp(0, link.x, link.value)
    return np.array([link.derivative[0], intercept if abs(intercept) > 1e-13 * link.typical else 0])


def _binary_channel(
    teacher: Teacher, loss: ScalarLoss, link: Trace, line: Floats | None
) -> ScalarChannel:
    norm = teacher.prior.second_moment**0.5
    if not link.derivative.any():
        thresholds = link.x[1:][link.jumps]
        clean = np.r_[link.value[0], link.value[1:][link.jumps]]
        if not len(thresholds):
            thresholds, clean = np.zeros(1), np.tile(clean, 2)
        steps = Steps(thresholds, chance_positive(teacher, clean), 0 * thresholds)
        if (steps.levels == 0).all() or (steps.levels == 1).all():
            raise UnsupportedError(
                "The teacher gives every sample the same label, so there is nothing to learn. "
                "Check that the link changes sign where its field is of order 1."
            )
        return Staircase(loss, norm, steps)
    if line is not None:
        return Staircase(loss, norm, _logistic_steps(*line))

    def terms(nu: Floats) -> tuple[Floats, Floats]:
        clean = teacher.clean_label(norm * nu[:, None])
        return (expit([clean, -clean]) * normal_density(nu)).T, 0 * nu

    outer = Outer(_edges(link, _TEACHER_EDGES), terms)
    return Nested(loss, norm, np.arange(2), np.zeros(2), outer, True)


def chance_positive(teacher: Teacher, clean: Floats) -> Floats:
    """P(label = +1), from the labels before noise."""
    if isinstance(teacher.noise, noises.Logit):
        return np.asarray(expit(clean))
    flips = teacher.noise.probability if isinstance(teacher.noise, noises.Flip) else 0.0
    return np.where(clean > 0, 1 - flips, flips)


def binary_nodes(teacher: Teacher) -> tuple[Floats, Floats, Floats]:
    """ν, weight and label of a rule for averages over both, graded towards the link's breaks."""
    norm = teacher.prior.second_moment**0.5
    link = _trace(teacher)
    centres = np.r_[0, link.x[1:][link.jumps | link.corners]]
    offsets = np.outer([-1, 1], 0.5 ** np.arange(1, 40, 2))
    edges = np.unique(
        np.r_[np.arange(-11, 11.1, 0.25), centres, np.add.outer(centres, offsets).ravel()]
    )
    nu, widths = panel_rule(edges)
    chance = chance_positive(teacher, teacher.clean_label(norm * nu[:, None]))
    weights = np.r_[chance, 1 - chance] * np.tile(widths * normal_density(nu), 2)
    # A panel as narrow as the uncertainty of a break could put a node on its wrong side.
    weights *= np.tile(widths > 1e-15, 2)
    return np.tile(nu, 2), weights, np.repeat(BINARY, len(nu))


def _logistic_steps(slope: float, intercept: float) -> Steps:
    """A logistic variable is a Gaussian whose deviation is twice a Kolmogorov variable."""
    # Importing it takes a second, which most curves need not pay.
    from scipy.stats import kstwobign

    scales = np.exp(np.arange(-1.65, 1.6, 0.15))
    shares = scales * kstwobign.pdf(scales)
    levels = np.r_[0, np.cumsum(shares)]
    levels /= levels[-1]
    thresholds = np.full(len(scales), -intercept / slope)
    return Steps(thresholds, levels if slope > 0 else 1 - levels, (2 * scales / slope) ** 2)


def _over_noise(log_density: Staged, intercept: float) -> Outer:
    """The noise is ε = unit·sinh t, so that a few panels reach the ends of a heavy tail."""
    breaks, unit, peak = _noise_scales(log_density)

    def density(t: Floats) -> Floats:
        logs = evaluate(log_density, unit * np.sinh(t.ravel())).reshape(t.shape) - peak
        return np.asarray(np.where(logs > -100, np.exp(logs), 0) * np.cosh(t))

    far = np.arcsinh(_FAR)
    core = np.unique(
        np.r_[-far, -12, -6, -3, -1.5, 0, 1.5, 3, 6, 12, far, np.arcsinh(breaks / unit)]
    )
    tail = np.r_[far, np.full(len(core) - 1, far + 8)]
    edges = np.stack([core, tail, -tail[::-1]])
    mass = integrate(lambda t, _: density(t)[None], edges, 1e-12).values.sum()
    return Outer(edges, lambda t: (density(t)[:, None] / mass, intercept + unit * np.sinh(t)))


@functools.lru_cache(maxsize=32)
def _noise_scales(log_density: Staged) -> tuple[Floats, float, float]:
    """The breaks and quartiles of a density, its width, and its largest logarithm."""
    quantiles = noises.Additive(log_density).sample(np.array([0.25, 0.5, 0.75]))
    peak = float(np.nanmax(evaluate(log_density, quantiles)))

    def density(x: Floats) -> tuple[Floats, Floats]:
        logs, slopes, _ = along(log_density, np.zeros(()), np.ones(()), (), x)
        values = np.nan_to_num(np.exp(logs - peak))
        return values, np.nan_to_num(values * slopes)

    traced = trace(density, _NOISE_GRID)
    unit = float(quantiles[2] - quantiles[0])
    off_centre = quantiles if abs(quantiles[1]) > unit else np.zeros(0)
    return np.r_[traced.x[1:][traced.jumps | traced.corners], off_centre], unit, peak


def _edges(function: Trace, base: Floats) -> Floats:
    return np.unique(np.r_[base, function.x[1:][function.jumps | function.corners]])[None]


def _trace(teacher: Teacher) -> Trace:
    """The label before noise, as a function of the teacher's field at unit variance."""
    link, norm = stage("link", teacher.link, ((),)), teacher.prior.second_moment**0.5
    binary = teacher.link_kind == "binary"
    return _traced_link(link, norm, binary)


@functools.lru_cache(maxsize=64)
def _traced_link(link: Staged, norm: float, binary: bool) -> Trace:

    def clean(nu: Floats) -> tuple[Floats, Floats]:
        values, slopes, _ = along(link, np.zeros(()), np.array(norm), (), nu)
        return (np.where(values > 0, 1.0, -1.0), 0 * nu) if binary else (values, slopes)

    return trace(clean, _LINK_GRID)


@functools.lru_cache(maxsize=64)
def _depends_on_residual(loss: Staged) -> bool:
    rng = np.random.default_rng(0)
    residuals, labels = rng.standard_normal((2, 1024)) * 10 ** rng.uniform(-2, 1.5, (2, 1024))
    shifted, plain = (
        evaluate(loss, labels + residuals, labels),
        evaluate(loss, residuals, 0 * labels),
    )
    return bool(np.allclose(shifted, plain, rtol=1e-9, atol=1e-12 * np.median(np.abs(plain))))
