"""A forecast in words and a table, and as a figure."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from quenched.results.dataset import record_of
from quenched.results.files import check_writable, replacing, save

_MOST_NAMES = 12


def default_sizes(rows: int) -> list[float]:
    return [max(round(rows * factor), 2) for factor in (0.25, 0.5, 1, 2, 4)]


def report(result: xr.Dataset, target: str, notes: list[str]) -> str:
    record = record_of(result)
    details = record["details"]
    kind = "real numbers"
    if "label" in result.dims:
        names = [str(name) for name in result["label"].values]
        kind = f"{len(names)} classes ({_some(names)})"
        if result["label"].dtype.kind in "iuf":
            kind += "; for a quantity, pass --labels real"
    lines = [f"Pilot: {details['rows']:,} rows. Target {target!r}: {kind}.", *notes, "Columns:"]
    by_use: dict[str, list[str]] = {}
    for name, use in details["columns"]:
        by_use.setdefault(use, []).append(name)
    for use, names in by_use.items():
        # Columns that are left out are always named in full.
        lines.append(f"  {', '.join(names) if 'not used' in use else _some(names)}: {use}")
    lines += ["", f"Forecast, with {100 * record['level']:g}% intervals:", _table(result)]
    if "n_needed" in result:
        lines += ["", _needed(result, record["target_error"])]
    return "\n".join(lines)


def check_destination(path: Path, source: Path) -> None:
    """Refuse a path that cannot or must not be written, before the work rather than after it."""
    if path.suffix.lower() not in (".csv", ".nc") or path.is_dir():
        raise ValueError(f"--out must be a file that ends in .csv or .nc, got {path}.")
    if path.exists() and source.exists() and path.samefile(source):
        raise ValueError(f"--out {path} would overwrite the data. Choose another name.")
    check_writable(path, path.parent)


def write(result: xr.Dataset, path: Path) -> Path:
    """Write the curve and its figure, or neither. Returns the figure's path."""
    picture = path.with_suffix(".png")
    with replacing(picture) as draft:
        _figure(result).savefig(draft, dpi=160)
        save(_one_row_per_size(result) if path.suffix.lower() == ".csv" else result, path)
    return picture


def _one_row_per_size(result: xr.Dataset) -> xr.Dataset:
    if "label" not in result.dims:
        return result
    by_class = {
        f"{name}[{label}]": variable.isel({"label": index}, drop=True)
        for index, label in enumerate(result["label"].values)
        for name, variable in result.data_vars.items()
        if "label" in variable.dims
    }
    return result.drop_dims("label").assign(by_class)


def _figure(result: xr.Dataset) -> Any:
    from matplotlib.figure import Figure

    titles = {"test_error": "error rate", "test_mse": "test MSE"}
    names = [name for name in titles if name in result]
    record = record_of(result)
    drawing = Figure(figsize=(4.4 * len(names), 3.3), layout="constrained")
    curve = result.sortby("n")
    for panel, name in zip(drawing.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        panel.plot(curve.n, curve[name], "o-", color="#0072B2", markersize=4, label="forecast")
        band = curve.n, curve[f"{name}_lower"], curve[f"{name}_upper"]
        label = f"{100 * record['level']:g}% interval"
        panel.fill_between(*band, color="#0072B2", alpha=0.2, linewidth=0, label=label)
        doubtful = curve.isel(n=(curve.status != "ok").values)
        if doubtful.sizes["n"]:
            panel.plot(doubtful.n, doubtful[name], "x", color="#D55E00", ms=9, label="see status")
        panel.axvline(record["details"]["rows"], color="0.5", linestyle=":", label="pilot")
        if record["target_error"] is not None and name == names[0]:
            panel.axhline(record["target_error"], color="0.5", linestyle="--", label="target")
        panel.set(xscale="log", xlabel="training rows", ylabel=titles[name])
        panel.spines[["top", "right"]].set_visible(False)
    drawing.axes[0].legend(frameon=False, fontsize="small")
    return drawing


def _some(names: list[str]) -> str:
    if len(names) <= _MOST_NAMES:
        return ", ".join(names)
    return f"{', '.join(names[: _MOST_NAMES - 1])} and {len(names) - _MOST_NAMES + 1:,} more"


def _table(result: xr.Dataset) -> str:
    def short(values: xr.DataArray, digits: int) -> list[str]:
        return [f"{value:.{digits}g}" for value in np.broadcast_to(values, result.n.shape)]

    columns: dict[str, Any] = {"n": result.n.values, "ridge": short(result.ridge, 3)}
    for name in ("test_mse", "test_error"):
        if name in result:
            parts = (short(result[name + suffix], 4) for suffix in ("", "_lower", "_upper"))
            columns[name] = [f"{x} [{low}, {high}]" for x, low, high in zip(*parts, strict=True)]
    if not (result.ridge == result.best_ridge).all():
        columns["best_ridge"] = short(result.best_ridge, 3)
    columns["status"] = result.status.values
    return str(pd.DataFrame(columns).to_string(index=False))


def _needed(result: xr.Dataset, target: float) -> str:
    needed, lower, upper = (float(result[f"n_needed{end}"]) for end in ("", "_lower", "_upper"))
    least = f"the least error forecast is {float(result.least_error):.4g}"
    if np.isinf(needed):
        chance = " But the target lies within its interval." if np.isfinite(lower) else ""
        return f"An error of {target:g} is out of reach for this model: {least}.{chance}"
    if np.isnan(needed):
        return f"An error of {target:g} is not reached as far as this pilot can see: {least}."
    high = f"{upper:,.0f}" if np.isfinite(upper) else "possibly never"
    return f"An error of {target:g} needs about {needed:,.0f} rows [{lower:,.0f}, {high}]."
