"""Scrambles combined into curves with error bars.

Each sample pairs a scramble of N particles with its own first quarter, and extrapolates to N = ∞.
Repeating the first samples with less detail measures the error of forgetting.
"""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtrit

from quenched.numerics.precision import float64
from quenched.support.checks import Floats
from quenched.support.progress import progress
from quenched.support.threads import in_threads
from quenched.theory.dynamics.measurement import Curves, measure, with_test_metrics
from quenched.theory.dynamics.process import TILE, Process, Tiling, detail_at
from quenched.theory.dynamics.scrambles import Scrambles, axes_needed

FEWEST_SAMPLES = 6
CHECKED_SAMPLES = 3
COARSENING = 4
SMOOTH = ("m", "q", "train_loss", "distance")
"""The curves on which detail is checked. The others are too noisy to show it."""
_ROUNDING = 1e-6
_NON_NEGATIVE = ("train_error", "train_loss", "support_fraction", "distance")


class Effort(NamedTuple):
    tiles: int
    """Of a small scramble."""
    level: int

    @property
    def particles(self) -> int:
        return COARSENING * self.tiles * TILE

    @property
    def group(self) -> int:
        """How many samples are computed together, which shares the cost of Python."""
        return max(8 // self.tiles, CHECKED_SAMPLES)

    def work(self, process: Process) -> float:
        """The cost of a sample, in products of one particle with one axis."""
        rows, axes, particles = self._sizes(process)
        return (process.training.steps + 1) * (particles * (axes + 80) + axes**2) * (3 + rows) / 4

    def bytes(self, process: Process) -> float:
        """The memory of a group."""
        (rows, axes, particles), training = self._sizes(process), process.training
        spaces = 1 if training.problem.data.isotropic or not process.linear else 30
        frame, each_step = 16 * axes * spaces, 400 * rows * (rows + 3)
        if len(training.waiting_steps):
            each_step += 2 * rows * (frame if process.linear else 2 * particles)
        held = 6 * particles * (axes + 20 * rows) + 4 * frame * axes
        return float(self.group * (held + each_step * training.steps))

    def _sizes(self, process: Process) -> tuple[int, int, int]:
        training = process.training
        axes = axes_needed(process, detail_at(self.level, process), training.replicas)
        particles = (COARSENING + 1) * self.tiles * TILE * (2 - process.linear)
        return training.replicas * training.problem.units, axes, particles


class Tally:
    """Running means and standard errors of curves, in constant memory."""

    def __init__(self) -> None:
        self.count = 0
        self.mean: Curves = {}
        self._squares: Curves = {}

    def add(self, curves: Curves) -> None:
        self.count += 1
        for name, values in curves.items():
            before = self.mean.get(name, values)
            # An infinite test error, as under Cauchy noise, is infinite in every scramble.
            step = np.subtract(values, before, out=np.zeros_like(values), where=values != before)
            self.mean[name] = before + step / self.count
            self._squares[name] = self._squares.get(name, 0) + step**2 * (1 - 1 / self.count)

    def stderr(self, name: str) -> Floats:
        """Widened by Student's t, so that two of them cover 95% however few the scrambles."""
        return np.asarray(stdtrit(self.count - 1, ndtr(2)) / 2 * self._spread(name))

    def beyond_noise(self, name: str) -> Floats:
        """The least that the size of the mean can be.

        It allows for the largest noise up to each step, since with few scrambles one step's own
        spread is too uncertain to judge that step by.
        """
        margin = stdtrit(self.count - 1, 0.98) * np.maximum.accumulate(self._spread(name))
        return np.asarray(np.maximum(np.abs(self.mean[name]) - margin, 0))

    def _spread(self, name: str) -> Floats:
        return np.asarray(np.sqrt(self._squares[name] / self.count / (self.count - 1)))


class Estimate:
    """All the samples at one effort."""

    def __init__(self, process: Process, effort: Effort, seed: int) -> None:
        self.process, self.effort, self.seed = process, effort, seed
        self.values, self._extrapolations, self._changes = Tally(), Tally(), Tally()
        self.first: list[Curves] = []
        """The first samples' smooth curves, which check those of the next level."""

    def extend(self, samples: int, coarser: list[Curves] | None = None) -> None:
        """Bring the number of samples up to `samples`. `coarser` is `first` of the level below."""
        level, new = self.effort.level, range(self.values.count, samples)
        size = min(self.effort.group, -(-len(new) // 2) if self.first or coarser else len(new))
        jobs = [(level, new[start : start + size]) for start in range(0, len(new), size)]
        if not (self.first or coarser):
            jobs.insert(1, (level - 1, range(CHECKED_SAMPLES)))
        for (own_level, _), found in zip(jobs, self._run(jobs), strict=True):
            if own_level < level:
                coarser = [limit for limit, _ in found]
                continue
            for limit, step in found:
                self.values.add(limit)
                self._extrapolations.add(step)
                if len(self.first) < CHECKED_SAMPLES:
                    self.first.append({name: limit[name] for name in SMOOTH if name in limit})
        for own, other in zip(self.first, coarser or [], strict=False):
            self._changes.add({name: own[name] - other[name] for name in own})

    def forgetting(self, name: str) -> Floats:
        """The error of compression, of the resolution and of reducing a spectrum.

        It is the largest change so far from the level below, since it oscillates. That level errs
        by more than this one, so the change counts as two standard errors.
        """
        return np.asarray(np.maximum.accumulate(self._changes.beyond_noise(name)) / 2)

    def extrapolation(self, name: str) -> Floats:
        """How much of the step to N = ∞ is clearly more than noise."""
        return self._extrapolations.beyond_noise(name)

    def stderr(self, name: str) -> Floats:
        size = np.abs(np.nan_to_num(self.values.mean[name], posinf=0))
        if name in SMOOTH:
            forgetting = self.forgetting(name)
        else:
            # Errors and the like follow from the smooth curves, and err in the same proportion.
            shares = [
                (self.forgetting(smooth) / np.maximum(1, np.abs(mean))).reshape(len(size), -1)
                for smooth, mean in self.values.mean.items()
                if smooth in SMOOTH
            ]
            forgetting = (np.hstack(shares).max(axis=1) * np.maximum(1, size).T).T
        squares = self.values.stderr(name) ** 2
        if name == "train_error" and self.process.training.problem.data.label_kind != "real":
            # A count's noise varies slowly, so the steps nearby know its size better than one does.
            padded = np.pad(squares, 3, "reflect")
            squares = (squares > 0) * np.convolve(padded, np.full(7, 1 / 7), "valid")
        squares = squares + (_ROUNDING * size) ** 2 + forgetting**2
        if name == "support_fraction":
            # Once residuals are down to rounding, any further change may be rounding's doing.
            loss = np.abs(self.values.mean["train_loss"])
            lost = np.logical_or.accumulate(loss < _ROUNDING**2 * loss[0])
            squares += lost * (size - size[lost.argmax()]) ** 2
        return np.asarray(np.sqrt(squares))

    def worst(self, sizes: Callable[[str], Floats], names: tuple[str, ...]) -> tuple[float, str]:
        """The largest of `sizes` relative to max(1, |value|), and whose it is."""
        means = self.values.mean
        return max(
            (float(np.max(sizes(name) / np.maximum(1, np.abs(means[name])))), name)
            for name in names
            if name in means
        )

    def curves(self) -> Curves:
        curves: Curves = {}
        for name, mean in self.values.mean.items():
            if name in _NON_NEGATIVE:
                # Extrapolation must not carry a vanishing quantity below zero.
                plain = mean - self._extrapolations.mean[name]
                mean = np.where(plain > -1e-15, np.maximum(mean, np.abs(plain) / 2), mean)
            if name == "support_fraction":
                mean = np.minimum(mean, 1)
            if name == "m":
                # Nor an overlap beyond that of perfect alignment.
                norms = np.abs(np.einsum("tkk->tk", self.values.mean["q"]))[:, :, None]
                aligned = np.sqrt(norms * np.diag(self.process.training.problem.data.gram()))
                mean = np.clip(mean, -aligned, aligned)
            curves |= {name: mean, f"{name}_stderr": self.stderr(name)}
        return curves

    def _run(self, jobs: list[tuple[int, range]]) -> Iterator[list[tuple[Curves, Curves]]]:
        process, tiles = self.process, self.effort.tiles
        with progress("Solving", len(jobs) * (process.training.steps + 1)) as advance:

            @float64
            def group(level: int, draws: range) -> list[tuple[Curves, Curves]]:
                """Each sample's limit, and its step from N to that limit."""
                key, detail = [self.seed, tiles], detail_at(level, process)
                tiling = Tiling(draws, COARSENING * tiles, (COARSENING * tiles, tiles))
                scrambles = Scrambles(process, tiling, detail, key, process.training.replicas)
                curves, samples = measure(scrambles, lambda: advance(1)), []
                for k, draw in enumerate(draws):
                    step = {
                        n: (x[k] - x[len(draws) + k]) / (COARSENING - 1) for n, x in curves.items()
                    }
                    limit = {name: x[k] + step[name] for name, x in curves.items()}
                    rng = np.random.default_rng([*key, 2, draw])
                    points = self.effort.particles // 2 if level == self.effort.level else 0
                    limit = with_test_metrics(process, limit, rng, points)
                    samples.append((limit, {name: x.mean(axis=1) for name, x in step.items()}))
                return samples

            tasks = (functools.partial(group, *job) for job in jobs)
            yield from in_threads(tasks, self.effort.bytes(process))
