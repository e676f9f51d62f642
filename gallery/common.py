"""What every gallery script shares: its command line, its picture and its table of claims."""

import argparse
from itertools import pairwise
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

_parser = argparse.ArgumentParser()
_parser.add_argument("--full", action="store_true", help="run at the size of the publication")
_parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "docs" / "gallery")
_arguments = _parser.parse_args()


def size(reduced, full):
    """A setting that is small by default, and as published with --full."""
    return full if _arguments.full else reduced


def panels(columns=1, rows=1):
    """The axes of a new figure, as a flat array."""
    _, axes = plt.subplots(
        rows, columns, figsize=(4.2 * columns, 3.3 * rows), layout="constrained", squeeze=False
    )
    return axes.ravel()


def claim(published, ours, holds):
    """Print a row for the gallery page."""
    print(f"| {published} | {ours} | {'yes' if holds else '**no**'} |", flush=True)


def lead(larger, smaller, quantity):
    """By how many standard errors one result exceeds another: seed for seed, if they have seeds."""
    gap = larger[quantity] - smaller[quantity]
    if "seed" in gap.dims:
        return float(gap.mean() / gap.std(ddof=1) * np.sqrt(gap.size))
    return float(gap / np.hypot(larger[f"{quantity}_stderr"], smaller[f"{quantity}_stderr"]))


def _evidence(results, quantity, leads):
    values = ", ".join(f"{float(result[quantity].mean()):.3f}" for result in results)
    return f"{values} ({min(leads):.0f}σ)", min(leads) > 2


def rises(results, quantity):
    """The values in words, and whether each exceeds the one before by two standard errors."""
    results = list(results)
    return _evidence(results, quantity, [lead(b, a, quantity) for a, b in pairwise(results)])


def falls(results, quantity):
    results = list(results)
    return _evidence(results, quantity, [lead(a, b, quantity) for a, b in pairwise(results)])


def peaks(results, quantity):
    """Likewise, whether the middle one exceeds both ends."""
    results = list(results)
    middle = results[len(results) // 2]
    return _evidence(results, quantity, [lead(middle, results[k], quantity) for k in (0, -1)])


def save(script):
    """Write the current figure under the name of the script, given as `__file__`."""
    _arguments.out.mkdir(parents=True, exist_ok=True)
    plt.savefig(_arguments.out / f"{Path(script).stem}.png", dpi=90)
