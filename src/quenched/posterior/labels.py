"""The law of a teacher's label given its field, as a pytree for compiled kernels."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtr

from quenched.model import noise
from quenched.model.teacher import Teacher
from quenched.numerics.functions import Staged, evaluate, name_of
from quenched.numerics.gaussians import LOG_ROOT_TWO_PI
from quenched.numerics.panels import growing
from quenched.support.checks import Floats
from quenched.support.errors import UnsupportedError

MAX_LABEL_VALUES = 32
_STATIC = {"static": True}
_STANDARD_EDGES = np.array([-7, -4.5, -2.7, -1.3, 0, 1.3, 2.7, 4.5, 7])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LabelLaw:
    """A label is one number here: ±1, a class index or a real value."""

    link: Staged
    link_kind: str = field(metadata=_STATIC)
    noise_kind: str = field(metadata=_STATIC)
    """"flip" (perhaps with probability 0), "logit" or "added" (perhaps nothing)."""
    values: Floats
    """The possible labels, if there are finitely many; otherwise empty."""
    flip: float = 0.0
    exact_share: float = 0.0
    """The chance that added noise is exactly zero."""
    weights: Floats = field(default_factory=lambda: np.zeros(0))
    variances: Floats = field(default_factory=lambda: np.zeros(0))
    log_density: Staged | None = None
    log_normaliser: float = 0.0

    def clean(self, fields: Array) -> Array:
        """The link's output for each column of (direction, point) fields. Points come last."""

        def of_point(z: Array) -> Array:
            output = jnp.asarray(self.link(z if len(z) > 1 else z[0]), float)
            if self.link_kind == "binary":
                return jnp.where(output > 0, 1.0, -1.0)
            if self.link_kind == "classes" and output.ndim and self.noise_kind != "logit":
                return jnp.argmax(output).astype(float)
            return output

        return jax.vmap(of_point, in_axes=1, out_axes=-1)(fields)

    def chances(self, clean: Array) -> Array:
        """(label, point) probabilities of a discrete label."""
        if self.noise_kind != "logit":
            same = jnp.abs(clean - self.values[:, None]) < 1e-9
            return jnp.where(same, 1 - self.flip, self.flip / max(len(self.values) - 1, 1))
        if clean.ndim == 2:
            return jax.nn.softmax(clean, axis=0)
        if self.link_kind == "classes":
            return jax.nn.softmax(1.0 * (clean == self.values[:, None]), axis=0)
        return jax.nn.sigmoid(self.values[:, None] * clean)

    def log_likelihood(self, label: Array, clean: Array) -> Array:
        """For a link with one output, and without the part where added noise is exactly zero."""
        if self.noise_kind == "logit":
            return jax.nn.log_sigmoid(label * clean)
        gap = label - clean
        if self.log_density is not None:
            logs = jnp.vectorize(self.log_density)(gap) - self.log_normaliser
            return jnp.where(jnp.isnan(logs), -jnp.inf, logs)
        total = jnp.full_like(gap, -jnp.inf)
        for k, (weight, variance) in enumerate(zip(self.weights, self.variances, strict=True)):
            part = jnp.log(weight / jnp.sqrt(variance)) - LOG_ROOT_TWO_PI - gap**2 / (2 * variance)
            total = jnp.logaddexp(total, part) if k else part
        return total

    @property
    def has_density(self) -> bool:
        return self.log_density is not None or len(self.weights) > 0

    def with_values(self, outputs: Floats) -> "LabelLaw":
        """The same law as a discrete one, if the noiseless link takes only a few `outputs`."""
        if self.noise_kind != "added" or self.has_density:
            return self
        values = np.unique(outputs)
        values = values[np.r_[True, np.diff(values) > 1e-9]]
        if len(values) > MAX_LABEL_VALUES:
            return self
        return dataclasses.replace(self, noise_kind="flip", values=values, exact_share=0.0)

    def index_of(self, labels: Floats) -> np.ndarray:
        """Where each discrete label stands among `values`."""
        labels = labels.argmax(axis=1) if labels.ndim == 2 else labels
        index = np.abs(labels[:, None] - self.values).argmin(axis=1)
        strange = ~np.isclose(labels, self.values[index], rtol=1e-5, atol=1e-7)
        if strange.any():
            raise ValueError(
                f"y holds {labels[strange][0]:g}, but this teacher's labels are "
                f"{', '.join(f'{value:g}' for value in self.values)}. Recode y, or add noise."
            )
        return np.asarray(index)


def law_of(data: Teacher) -> LabelLaw:
    staged: Any = data.staged()
    size = data.label_shape[0] if data.label_shape else 0
    values = np.arange(size, dtype=float) if size else np.array([-1.0, 1.0])
    if isinstance(data.noise, noise.Logit):
        return LabelLaw(staged.link, data.link_kind, "logit", values)
    if data.label_kind != "real":
        flip = data.noise.probability if isinstance(data.noise, noise.Flip) else 0.0
        return LabelLaw(staged.link, data.link_kind, "flip", values, flip)
    if size:
        raise UnsupportedError(
            f"The link {name_of(data.link)} gives a vector of real labels, and Bayes-optimal "
            "inference handles one number or one class for each sample. "
            'Return one number, or pass labels="classes".'
        )
    law = LabelLaw(staged.link, data.link_kind, "added", np.zeros(0))
    if isinstance(data.noise, noise.Additive):
        edges, mass = data.noise.table()
        density, cell = staged.noise.log_density, mass.argmax()
        height = evaluate(density, (edges[cell : cell + 1] + edges[cell + 1]) / 2)[0]
        normaliser = float(height - np.log(mass[cell] / (edges[cell + 1] - edges[cell])))
        return dataclasses.replace(law, log_density=density, log_normaliser=normaliser)
    if not isinstance(data.noise, noise.AddedNoise):
        return dataclasses.replace(law, exact_share=1.0)
    weights, _, variances = data.noise.components()
    spread = (variances > 0) & (weights > 0)
    exact = float(weights[variances == 0].sum())
    return dataclasses.replace(
        law, exact_share=exact, weights=weights[spread], variances=variances[spread]
    )


def noise_edges(data: Teacher, law: LabelLaw) -> Floats:
    """Values of the added noise, or of a logit, between which the likelihood is gentle."""
    if law.noise_kind == "logit":
        return np.array([-24, -14, -8, -4, -1.8, 0, 1.8, 4, 8, 14, 24])
    if isinstance(data.noise, noise.Additive):
        cells, mass = data.noise.table()
        quantiles = data.noise.sample(ndtr(np.array([-5.5, -4, -2.7, -1.3, 0, 1.3, 2.7, 4, 5.5])))
        middle, core = quantiles[4], (quantiles[5] - quantiles[3]) / 2
        tails = middle + np.outer([-1, 1], growing(9 * core, np.ptp(quantiles) + 9 * core)).ravel()
        heights = mass / np.diff(cells)
        mode = cells[heights.argmax() + 1]
        lopsided = [mode] if abs(mode - middle) > 1e-3 * core else []
        inner = middle + core * np.array([-0.4, 0.4])
        edges = np.clip(np.r_[quantiles, tails, inner, lopsided], *quantiles[[0, -1]])
        return np.unique(np.r_[edges, _cliffs(law.log_density, cells, heights)])
    return np.unique(np.outer(np.sqrt(law.variances), _STANDARD_EDGES))


def _cliffs(log_density: Any, cells: Floats, heights: Floats) -> Floats:
    """Where a density jumps, as at the end of its support, to full precision."""
    jumps = np.flatnonzero(np.abs(np.diff(heights)) > 0.02 * heights.max())[:16]
    centres = (cells[1:] + cells[:-1]) / 2
    low, high = centres[jumps], centres[jumps + 1]
    for _ in range(42 if len(jumps) else 0):
        middle = (low + high) / 2
        logs = evaluate(log_density, np.r_[low, middle, high]).reshape(3, -1)
        steps = np.abs(np.diff(np.maximum(np.nan_to_num(logs, nan=-1e9), -1e9), axis=0))
        low, high = np.where(steps[0] > steps[1], (low, middle), (middle, high))
    return np.asarray(low)
