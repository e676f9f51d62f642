"""Compiling kernels that call a user's link at many points."""

import functools
from collections.abc import Callable
from typing import Any

import jax

_OWN_LOOPS = {"xla_cpu_experimental_ynn_fusion_type": ""}


@functools.cache
def _options() -> dict[str, Any] | None:
    try:
        jax.jit(lambda x: x, compiler_options=_OWN_LOOPS).lower(0.0).compile()
    except jax.errors.JaxRuntimeError:
        return None
    return _OWN_LOOPS


def fused_jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.jit`, but a link's sum over its few fields stays inside the loop over points.

    XLA otherwise hands that sum to a library, which is several times slower on so short an axis.
    """
    compiled = functools.cache(lambda: jax.jit(function, compiler_options=_options()))
    return lambda *arguments: compiled()(*arguments)
