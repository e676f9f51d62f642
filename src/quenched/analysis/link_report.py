"""From a link's exponents to the samples that each method needs, as data and as text."""

import math
from typing import NamedTuple

import numpy as np
import xarray as xr

from quenched.analysis.staircase import Stair
from quenched.model.teacher import Teacher
from quenched.numerics.functions import name_of
from quenched.numerics.hermite import Expansion
from quenched.support.errors import QuenchedError

METHODS = ("kernel", "one-pass SGD", "batch reuse", "AMP")


class Findings(NamedTuple):
    stairs: list[Stair]
    leap_complexity: float
    unexplained_variance: float
    generative_exponent: int
    generative_complexity: float
    polynomial_degree: float
    degree_searched: int


class Report(xr.Dataset):  # type: ignore[no-untyped-call]
    """A result that prints as prose."""

    __slots__ = ()

    def __str__(self) -> str:
        summary = self.data_vars.get("summary")
        return repr(self) if summary is None or summary.ndim else str(summary.item())


def build_report(data: Teacher, expansion: Expansion, found: Findings) -> xr.Dataset:
    leap = found.stairs[0].leap
    first = _sample_exponents(leap, leap, found.generative_exponent)
    whole = _sample_exponents(
        found.polynomial_degree, found.leap_complexity, found.generative_complexity
    )
    sizes = [len(stair.basis) for stair in found.stairs]
    result = Report(
        {
            "leap_index": leap,
            "generative_exponent": found.generative_exponent,
            "leap_complexity": float(found.leap_complexity),
            "generative_complexity": float(found.generative_complexity),
            "is_staircase": found.leap_complexity == 1,
            "basis": (("learnt", "direction"), np.concatenate([s.basis for s in found.stairs])),
            "stair": ("learnt", np.repeat(np.arange(len(sizes)), sizes)),
            "leap": ("learnt", np.repeat([stair.leap for stair in found.stairs], sizes)),
            "first_exponent": ("method", first),
            "full_exponent": ("method", whole),
            "amp_threshold": _amp_threshold(data, found.generative_exponent),
            "resolution": 5 * expansion.stderr[expansion.exponents.sum(axis=1) <= leap].max(),
        },
        {"method": list(METHODS), "direction": np.arange(data.directions)},
    )
    result["summary"] = "\n".join(_lines(data, result, found))
    return result


def _sample_exponents(degree: float, leap: float, generative: float) -> list[float]:
    """κ in n ~ d^κ for each of METHODS, up to logarithms."""
    return [float(degree), max(leap - 1, 1.0), max(generative - 1, 1.0), max(generative / 2, 1.0)]


def _amp_threshold(data: Teacher, generative_exponent: int) -> float:
    if generative_exponent != 2:
        return 0.0 if generative_exponent == 1 else math.inf
    from quenched.analysis.thresholds import weak_recovery

    try:
        return float(weak_recovery(Teacher(data.link, data.directions)))
    except QuenchedError:
        return math.nan


def _lines(data: Teacher, result: xr.Dataset, found: Findings) -> list[str]:
    plural = "s" * (data.directions > 1)
    lines = [
        f"Link {name_of(data.link)} of {data.directions} direction{plural}",
        f"  leap index           {found.stairs[0].leap}",
        f"  generative exponent  {found.generative_exponent}",
        f"  staircase            {'yes' if result.is_staircase else 'no'}",
        "Directions in the order they are learnt",
    ]
    for number, stair in enumerate(found.stairs, start=1):
        rows = (", ".join(f"{x:g}" for x in np.round(row, 3) + 0.0) for row in stair.basis)
        lines.append(f"  {number}. leap {stair.leap}: " + " ".join(f"({row})" for row in rows))
    if found.unexplained_variance:
        lines.append(
            f"  A variance of {found.unexplained_variance:.3g} lies in directions that no "
            f"resolved term up to degree {found.degree_searched} reveals."
        )
    elif left := data.directions - result.sizes["learnt"]:
        lines.append(f"  The link does not depend on the other {left}.")
    lines.append(f"{'Samples, up to logarithms':<28}{'to beat chance':<20}to learn it all")
    columns = zip(METHODS, result.first_exponent.values, result.full_exponent.values, strict=True)
    for method, first, whole in columns:
        endless = f"no degree up to {found.degree_searched} ends it"
        unknown = endless if method == "kernel" else "not resolved"
        last = _power(whole) if math.isfinite(whole) else unknown
        lines.append(f"  {method:<26}{_power(first):<20}{last}")
    threshold = float(result.amp_threshold)
    if math.isinf(threshold):
        lines.append("AMP fails at every n/d. Its row is the bound for all statistical queries.")
    elif math.isnan(threshold):
        lines.append("AMP beats chance above a finite n/d, which could not be computed.")
    else:
        lines.append(f"AMP beats chance for n/d > {threshold:.4g}.")
    lines.append(f"Coefficients below {float(result.resolution):.0e} count as zero.")
    return lines


def _power(exponent: float) -> str:
    return "d" if exponent == 1 else f"d^{exponent:g}"
