"""Kernels for `kernel_ridge`. A plain list of eigenvalues is a kernel too."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from quenched.model.noun import Noun
from quenched.numerics.functions import Shapes, stage_scalar
from quenched.support import checks
from quenched.support.checks import Floats

__all__ = ["DotProduct", "Eigenspaces", "PowerLaw"]


class Eigenspaces(Noun):
    """The kernel has `multiplicities[k]` eigenfunctions with the eigenvalue `eigenvalues[k]`."""

    eigenvalues: Floats
    multiplicities: Floats

    def __post_init__(self) -> None:
        eigenvalues = np.atleast_1d(checks.array("eigenvalues", self.eigenvalues, at_least=0))
        counts = np.atleast_1d(checks.array("multiplicities", self.multiplicities, at_least=1))
        if len(counts) != len(eigenvalues) or (counts % 1).any():
            raise ValueError(f"multiplicities must be {len(eigenvalues)} whole numbers.")
        if not eigenvalues.any():
            raise ValueError("eigenvalues must not all be zero.")
        self._set(eigenvalues=eigenvalues, multiplicities=counts)


class PowerLaw(Noun):
    """k^−exponent for k = 1, 2, …: a kernel's eigenvalues, or a target's power in each mode."""

    exponent: float
    _numbers: ClassVar[tuple[str, ...]] = ("exponent",)

    def __post_init__(self) -> None:
        hint = "The sum over k is finite only above 1."
        exponent = checks.number("exponent", self.exponent, above=1, hint=hint)
        self._set(exponent=checks.number("exponent", exponent, at_most=12))


class DotProduct(Noun):
    """K(x, x′) = profile(x·x′/d), for inputs uniform on the sphere ‖x‖² = d.

    Its eigenspaces are the spherical harmonics of degree 0, 1, 2, …. With `jnp.exp` it is the
    Gaussian kernel, up to a factor.
    """

    profile: Callable[..., Any]
    d: int
    _static: ClassVar[tuple[str, ...]] = ("d",)

    def __post_init__(self) -> None:
        stage_scalar("profile", self.profile)
        self._set(d=checks.integer("d", self.d, at_least=3, at_most=10**6))

    def _signatures(self) -> dict[str, Shapes]:
        return {"profile": ((),)}
