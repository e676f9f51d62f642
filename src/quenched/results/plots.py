"""Figures: theory as lines, simulations as points with error bars."""

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from quenched.results.dataset import headline_quantities, record_of, running_dimension, summarise
from quenched.support import checks

# Okabe and Ito's colours, which stay distinct under colour blindness.
_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
_MOST_MARKERS = 25
_MOST_LEGEND_ENTRIES = 10
_TITLES = {
    "alpha": r"$\alpha = n/d$",
    "m": "overlap $m$",
    "q": "self-overlap $q$",
    "decorrelation": r"decorrelation $\Delta C$",
    "integrated_response": r"integrated response $\chi$",
    "n": "samples $n$",
    "test_mse": "test MSE",
    "weight_mse": "weight MSE",
    "weight_norm2": "squared norm per weight",
}
_ABSCISSAE = {"step": "time", "lag": "integrated_response"}
_DEFINING = ("question", "problem", "data", "optimizer", "init", "branch", "alpha", "ridge")


def plot(
    *results: xr.Dataset,
    quantities: str | Sequence[str] | None = None,
    ax: Any = None,
    labels: Sequence[str] | None = None,
) -> Any:
    """Draw each quantity in a panel, and return the axes: one `Axes`, or an array of them.

    A theory and a simulation of the same problem share a colour. Bars and bands span one standard
    error. `labels` names the results in the legend; by default it shows how they differ.
    """
    if not results:
        raise ValueError("plot needs at least one result.")
    for result in results:
        checks.instance("Each result", result, xr.Dataset, "the result of theory.training")
    if labels is not None and len(labels) != len(results):
        raise ValueError(f"labels must have {len(results)} entries, got {len(labels)}.")
    records = [record_of(result) for result in results]
    curves = [summarise(result) for result in results]
    dimension = next(filter(None, map(running_dimension, curves)), None)
    if dimension is None:
        raise ValueError("plot needs a curve, and these are single points. Pass a list as alpha.")
    axes, names = _panels(curves, quantities, ax)
    abscissa = _ABSCISSAE.get(dimension, dimension)
    if not all(abscissa in curve.coords for curve in curves):
        abscissa = dimension
    if labels is None:
        groups = _differences(records, dimension)
    else:
        # An unlabelled result takes the colours of the one before it.
        groups = [next(filter(None, labels[k::-1]), "") for k in range(len(labels))]
    for panel, name in zip(axes, names, strict=True):
        colours: dict[str, str] = {}
        for curve, record, group in zip(curves, records, groups, strict=True):
            if name not in curve:
                continue
            for detail, series in _series(curve, name, dimension):
                label = ", ".join(filter(None, [group, detail]))
                colour = colours.setdefault(label, _COLOURS[len(colours) % len(_COLOURS)])
                simulated = record.get("method") == "simulate"
                _draw(panel, series, name, abscissa, colour, simulated)
        _finish(panel, name, abscissa, records)
        if panel is axes[0] or len(colours) > 1:
            _legend(panel, colours, records if panel is axes[0] else [])
    return axes[0] if len(axes) == 1 else axes


def _panels(curves: list[xr.Dataset], quantities: Any, ax: Any) -> tuple[np.ndarray, list[str]]:
    axes = None if ax is None else np.ravel(ax)
    if quantities is None:
        names = headline_quantities(curves)[: 4 if axes is None else len(axes)]
    else:
        available = {str(name) for curve in curves for name in curve.data_vars}
        wanted = [quantities] if isinstance(quantities, str) else quantities
        names = [checks.choice("quantity", name, available) for name in wanted]
    if axes is None:
        rows = 2 if len(names) > 3 else 1
        columns = -(-len(names) // rows)
        figure = plt.figure(figsize=(3.9 * columns, 3 * rows), layout="constrained")
        axes = np.array([figure.add_subplot(rows, columns, k + 1) for k in range(len(names))])
    if len(axes) != len(names):
        raise ValueError(f"ax must hold one panel for each of {names}, got {len(axes)}.")
    return axes, names


def _series(curve: xr.Dataset, name: str, dimension: str) -> Iterator[tuple[str, xr.Dataset]]:
    """One line for each combination of the other dimensions."""
    others = [str(dim) for dim in curve[name].dims if dim != dimension]
    for indices in itertools.product(*(range(curve.sizes[dim]) for dim in others)):
        at = dict(zip(others, indices, strict=True))
        if at.get("other_unit", np.inf) < at.get("unit", 0):
            continue
        words = [f"{_short(dim)} {_text(curve[dim].values[index])}" for dim, index in at.items()]
        yield ", ".join(words), curve.isel(at)


def _draw(
    panel: Axes, series: xr.Dataset, name: str, abscissa: str, colour: str, simulated: bool
) -> None:
    if abscissa not in series.coords and abscissa not in series.dims:
        raise ValueError(f"A result has no {abscissa}, so it cannot share a plot with the others.")
    stderr = series.get(f"{name}_stderr", series[name] * 0)
    arrays = xr.broadcast(series[abscissa], series[name], stderr)
    x, y, error = (np.atleast_1d(array.values) for array in arrays)
    if simulated:
        shown = slice(None, None, max(1, round(len(x) / _MOST_MARKERS)))
        style: dict[str, Any] = {"markersize": 3.5, "markerfacecolor": "white", "elinewidth": 0.9}
        bars = np.nan_to_num(error[shown])
        panel.errorbar(x[shown], y[shown], bars, fmt="o", color=colour, zorder=3, **style)
        return
    panel.plot(x, y, color=colour, linewidth=1.5, marker="_" if len(x) == 1 else "")
    band = (series.get(f"{name}_lower"), series.get(f"{name}_upper"))
    low, high = (y - error, y + error) if band[0] is None else band
    if np.any(np.asarray(low) < y):
        panel.fill_between(x, np.asarray(low), np.asarray(high), color=colour, alpha=0.2, lw=0)


def _finish(panel: Axes, name: str, abscissa: str, records: list[dict[str, Any]]) -> None:
    panel.set_xlabel(_TITLES.get(abscissa, abscissa.replace("_", " ")))
    panel.set_ylabel(_TITLES.get(name, name.replace("_", " ")))
    panel.spines[["top", "right"]].set_visible(False)
    left, right = panel.dataLim.intervalx
    if abscissa != "time" and left > 0 and right >= 100 * left:
        panel.set_xscale("log")
    phases = {tuple(record.get("details", {}).get("hard_phase") or ()) for record in records}
    for low, high in filter(None, phases if abscissa == "alpha" else ()):
        if max(low, left) < min(high, right):
            span = max(low, left), min(high, right)
            panel.axvspan(*span, color="0.88", zorder=0, label="hard phase")


def _legend(panel: Axes, colours: dict[str, str], records: list[dict[str, Any]]) -> None:
    named = [(label, colour) for label, colour in colours.items() if label]
    handles: list[Any] = []
    if len(named) <= _MOST_LEGEND_ENTRIES:
        handles += [Line2D([], [], color=colour, label=label) for label, colour in named]
    sizes = sorted({r.get("d") or 0 for r in records if r.get("method") == "simulate"})
    if sizes:
        ink = "0.3" if named else _COLOURS[0]
        if any(record.get("method") != "simulate" for record in records):
            handles.append(Line2D([], [], color=ink, label="theory"))
        label = "simulation" if 0 in sizes else f"simulation, $d$ = {', '.join(map(str, sizes))}"
        handles.append(Line2D([], [], color=ink, ls="", marker="o", ms=3.5, mfc="w", label=label))
    handles += [patch for patch in panel.patches if patch.get_label() == "hard phase"][:1]
    if handles:
        panel.legend(handles=handles, frameon=False, fontsize="small")


def _differences(records: list[dict[str, Any]], dimension: str) -> list[str]:
    """For each record, the settings in which the problems differ."""
    leaves = [
        dict(_leaves({key: r[key] for key in _DEFINING if key in r and key != dimension}))
        for r in records
    ]
    labels = []
    for own in leaves:
        # Results of other questions are told apart by the question, not by what they lack.
        peers = [other for other in leaves if other.get("question") == own.get("question")]
        words = [
            value if path.endswith("kind") or not _is_number(value) else f"{_short(path)} {value}"
            for path, value in own.items()
            if any(other.get(path) != value for other in (leaves if path == "question" else peers))
        ]
        labels.append(", ".join(words))
    return labels


def _leaves(tree: Any, path: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(tree, dict):
        for key, value in tree.items():
            yield from _leaves(value, f"{path}.{key}" if path else key)
    elif isinstance(tree, bool):
        yield path, _short(path) if tree else f"no {_short(path)}"
    elif path.endswith("fingerprint"):
        return
    else:
        yield path, json.dumps(tree)[:24] if isinstance(tree, list) else _text(tree)


def _is_number(text: str) -> bool:
    return text[:1].isdigit() or text[:1] in "-["


def _short(path: str) -> str:
    return path.rpartition(".")[2].replace("_", " ")


def _text(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float | np.floating) else str(value)
