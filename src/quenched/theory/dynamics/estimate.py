"""Scrambles combined into curves with error bars.

Each sample pairs a scramble of N particles with one of N/8, and extrapolates to N = ∞. Repeating
a few scrambles with another number of moving sums measures the error of compression.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy.special import ndtr, stdtrit

from quenched.numerics.precision import float64
from quenched.support.checks import Floats
from quenched.support.progress import progress
from quenched.support.threads import in_threads
from quenched.theory.dynamics.layout import History, Layout, history_of
from quenched.theory.dynamics.scramble import Curves, Process, run, with_test_metrics

FEWEST_SCRAMBLES = 6
COARSENING = 8
SMOOTH = ("m", "q", "train_loss", "distance")
"""The curves on which compression is checked. The others are too noisy to show it."""
_FIRST_CHECKS = 2
_ENOUGH_FOR_RINGING = 96
_ROUNDING = 1e-6
_NON_NEGATIVE = ("train_error", "train_loss", "support_fraction", "distance")

Job = tuple[Layout, History, int]
"""A layout, the history that it keeps, and the scramble's index."""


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
        widening = stdtrit(self.count - 1, ndtr(2)) / 2
        return np.asarray(widening * np.sqrt(self._squares[name] / self.count / (self.count - 1)))

    def bounds(self, name: str) -> tuple[Floats, Floats]:
        """The least and the most that the size of the mean can be.

        They allow for the largest noise up to each step, since with few scrambles one step's own
        spread is too uncertain to judge that step by.
        """
        spread = np.sqrt(self._squares[name] / self.count / (self.count - 1))
        size, margin = np.abs(self.mean[name]), 2.5 * np.maximum.accumulate(spread)
        return np.maximum(size - margin, 0), size + margin


class Estimate:
    """All the scrambles at one number of particles and one number of moving sums."""

    def __init__(self, process: Process, layout: Layout, seed: int) -> None:
        self.process, self.layout, self.seed = process, layout, seed
        # One compilation serves the small scrambles with and without their finer history.
        self._small = replace(
            layout,
            particles=layout.particles // COARSENING,
            poles=layout.poles * 3 // 2,
            curvatures=False,
        )
        self._history = history_of(layout.poles)
        self.values, self._extrapolations = Tally(), Tally()
        self._finer, self._coarser = Tally(), Tally()
        self._originals: dict[tuple[Layout, int], Curves] = {}

    @property
    def checked_closely(self) -> bool:
        return self._coarser.count > 0

    def extend(self, scrambles: int) -> None:
        """Bring the number of samples up to `scrambles`."""
        indices, layouts = range(self.values.count, scrambles), (self.layout, self._small)
        jobs = [(layout, self._history, index) for index in indices for layout in layouts]
        checks = self._finer_jobs(_FIRST_CHECKS)
        results = self._run(jobs + checks)
        for index in indices:
            large, small = next(results), next(results)
            step = {name: (large[name] - small[name]) / (COARSENING - 1) for name in large}
            limit = {name: large[name] + step[name] for name in large}
            rng = np.random.default_rng([self.seed, self.layout.particles, index])
            points = self.layout.particles // 4
            self.values.add(with_test_metrics(self.process, limit, rng, points))
            self._extrapolations.add({name: values.mean(axis=1) for name, values in step.items()})
            if index < FEWEST_SCRAMBLES:
                for layout, curves in zip(layouts, (large, small), strict=True):
                    self._originals[layout, index] = {n: curves[n] for n in SMOOTH if n in curves}
        self._tally_changes(checks, results)

    def check_closely(self) -> None:
        """Repeat more small scrambles with a finer history, and large ones with a coarser."""
        jobs = self._finer_jobs(FEWEST_SCRAMBLES)
        coarser = self._history._replace(poles=self.layout.poles * 3 // 4)
        jobs += [(self.layout, coarser, k) for k in range(FEWEST_SCRAMBLES)]
        self._tally_changes(jobs, self._run(jobs))

    def raw_change(self, name: str) -> Floats:
        """What a finer history changed, noise included."""
        return np.abs(self._finer.mean[name])

    def compression(self, name: str) -> Floats:
        """The error of compression: the largest change so far, since it oscillates.

        A coarser history errs by more than the one in use, so the finer one caps what it shows.
        The finer one cannot decide alone: it is noisy, and adds to the small scrambles' own bias.
        """
        least, most = np.maximum.accumulate(self._finer.bounds(name), axis=1)
        if not self.checked_closely:
            return np.asarray(least)
        proven, possible = np.maximum.accumulate(self._coarser.bounds(name), axis=1)
        # Momentum rings, and a short history then errs by less than the scatter that it adds. With
        # no noise a long enough one changes nothing, so there the scatter itself counts against it.
        ringing = self.process.noiseless and self.process.training.optimizer.momentum > 0
        strict = ringing and self.layout.poles < _ENOUGH_FOR_RINGING
        return np.asarray(np.minimum(possible if strict else proven, most))

    def extrapolation(self, name: str) -> Floats:
        """How much of the step to N = ∞ is clearly more than noise."""
        return self._extrapolations.bounds(name)[0]

    def stderr(self, name: str) -> Floats:
        size = np.abs(np.nan_to_num(self.values.mean[name], posinf=0))
        if name in SMOOTH:
            compression = self.compression(name)
        else:
            # Errors and the like follow from the smooth curves, and err in the same proportion.
            shares = [
                (self.compression(smooth) / np.maximum(1, np.abs(mean))).reshape(len(size), -1)
                for smooth, mean in self.values.mean.items()
                if smooth in SMOOTH
            ]
            compression = (np.hstack(shares).max(axis=1) * np.maximum(1, size).T).T
        squares = self.values.stderr(name) ** 2 + (_ROUNDING * size) ** 2 + compression**2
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

    def _finer_jobs(self, count: int) -> list[Job]:
        return [
            (self._small, history_of(self._small.poles), k) for k in range(self._finer.count, count)
        ]

    def _tally_changes(self, jobs: list[Job], results: Iterator[Curves]) -> None:
        for (layout, _, index), curves in zip(jobs, results, strict=True):
            original = self._originals[layout, index]
            tally = self._coarser if layout == self.layout else self._finer
            tally.add({name: (curves[name] - original[name]).mean(axis=1) for name in original})

    def _run(self, jobs: list[Job]) -> Iterator[Curves]:
        steps = self.process.training.steps + 1
        with progress("Solving", steps * sum(job[0].work_per_step for job in jobs)) as advance:

            @float64
            def task(layout: Layout, history: History, index: int) -> Curves:
                rng = np.random.default_rng(
                    [self.seed, layout.poles, layout.particles, index, 0, 1]
                )
                return run(self.process, layout, history, rng, advance)

            tasks = (functools.partial(task, *job) for job in jobs)
            yield from in_threads(tasks, self.layout.bytes_per_run)
