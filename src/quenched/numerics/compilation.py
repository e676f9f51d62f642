"""`jax.jit` for loops of many small operations, with the compiler settings that suit them."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax

P = ParamSpec("P")
R = TypeVar("R")

_PREFERRED = {
    # A third off the compilation time.
    "xla_cpu_use_fusion_emitters": False,
    # The library's fused sums are several times slower than XLA's own loops.
    "xla_cpu_experimental_ynn_fusion_type": "",
    # Callers run one loop on each core, so splitting an operation only adds waiting.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}


def jit_loop(**settings: Any) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Like `functools.partial(jax.jit, **settings)`, for a function that is called from Python."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @functools.cache
        def compiled() -> Any:
            return jax.jit(function, compiler_options=_accepted_options(), **settings)

        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> Any:
            return compiled()(*args, **kwargs)

        return call

    return decorate


@functools.cache
def _accepted_options() -> dict[str, Any]:
    """XLA's options come and go between versions. They only affect speed, so use what exists."""
    accepted = {}
    for name, value in _PREFERRED.items():
        try:
            jax.jit(lambda: (), compiler_options={name: value}).lower().compile()
        except (jax.errors.JaxRuntimeError, ValueError):
            continue
        accepted[name] = value
    return accepted
