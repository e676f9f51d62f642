"""What every gallery script shares: its command line, its picture and its table of claims."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt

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
    """Print a row for the gallery page. `holds` is None if the run is too small to tell."""
    verdict = "undecided" if holds is None else "yes" if holds else "**no**"
    print(f"| {published} | {ours} | {verdict} |", flush=True)


def save(script):
    """Write the current figure under the name of the script, given as `__file__`."""
    _arguments.out.mkdir(parents=True, exist_ok=True)
    plt.savefig(_arguments.out / f"{Path(script).stem}.png", dpi=90)
