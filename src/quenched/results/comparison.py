"""How far a simulation lies from its theory."""

import numpy as np
import xarray as xr

from quenched.results.dataset import summarise
from quenched.support import checks

_ROUNDING = 1e-6


def compare(theory: xr.Dataset, runs: xr.Dataset) -> xr.Dataset:
    """(runs − theory)/standard error, for each quantity that both hold.

    Parameters
    ----------
    theory, runs
        Two results, whose standard errors are combined. Every point of `runs` must be a point of
        `theory`, up to rounding.

    Returns
    -------
    xarray.Dataset
        The gaps at the points of `runs`. They include the simulation's finite-size bias.

    Examples
    --------
    >>> task = qn.kernels.PowerLaw(2), qn.kernels.PowerLaw(3), [20, 40], 0.1
    >>> gaps = qn.compare(qn.theory.kernel_ridge(*task), qn.simulate.kernel_ridge(*task))
    >>> bool((abs(gaps.test_mse) < 4).all())
    True
    """
    checks.instance("theory", theory, xr.Dataset, "the result of theory.training")
    checks.instance("runs", runs, xr.Dataset, "the result of simulate.training")
    runs = summarise(runs)
    theory = _at_the_points_of(runs, theory)
    gaps = {}
    for name in runs.data_vars:
        stderrs = [r[f"{name}_stderr"] for r in (theory, runs) if f"{name}_stderr" in r]
        if name in theory and stderrs:
            # The floor keeps a quantity that is fixed, like q on the sphere, from giving 0/0.
            floor = _ROUNDING * abs(theory[name]) + 1e-14
            variance = sum((stderr**2 for stderr in stderrs), floor**2)
            gaps[name] = (runs[name] - theory[name]) / variance**0.5
    if not gaps:
        raise ValueError("theory and runs share no quantity that has a standard error.")
    return xr.Dataset(gaps).drop_attrs()


def _at_the_points_of(runs: xr.Dataset, theory: xr.Dataset) -> xr.Dataset:
    """xarray would silently drop points whose coordinates differ by rounding, or not at all."""
    for name, coordinate in runs.coords.items():
        if name not in theory.coords or coordinate.dtype.kind not in "iuf":
            continue
        ours, theirs = theory[name].values, coordinate.values
        if name in theory.dims and not np.array_equal(ours, theirs):
            order = np.argsort(ours)
            above = np.searchsorted(ours[order], theirs - 1e-9 * np.abs(theirs))
            theory = theory.isel({name: order[np.minimum(above, len(ours) - 1)]})
    for name, coordinate in runs.coords.items():
        if name in theory.coords and coordinate.dtype.kind in "iuf":
            ours, theirs = theory[name].values, coordinate.values
            if ours.shape != theirs.shape or not np.allclose(ours, theirs, rtol=1e-9, atol=0):
                raise ValueError(
                    f"runs has values of {name} that theory lacks. Compute both at the same {name}."
                )
            theory = theory.assign_coords({name: coordinate.variable})
    return theory
