"""Compiling kernels around a user's function: the CPU settings that suit them, and few shapes."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

Function = Callable[..., Any]

# XLA hands sums to a library, which is several times slower than its own loops on a short axis.
_OWN_SUMS = {"xla_cpu_experimental_ynn_fusion_type": ""}
_SMALL_OPERATIONS = {
    # Both shorten compilation, and leave the loop as fast.
    "xla_cpu_use_fusion_emitters": False,
    "xla_llvm_disable_expensive_passes": True,
    # Callers run one loop on each core, so splitting an operation only adds waiting.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}


def fused_jit(function: Function) -> Function:
    """`jax.jit` for a few large operations, in a function that is called from Python."""
    return _jit(function, _OWN_SUMS)


def jit_loop(**settings: Any) -> Callable[[Function], Function]:
    """The same, with `jax.jit`'s `settings`, for a loop of many small operations."""
    return lambda function: _jit(function, _OWN_SUMS | _SMALL_OPERATIONS, **settings)


def _jit(function: Function, options: dict[str, Any], **settings: Any) -> Function:
    @functools.cache
    def compiled() -> Any:
        known = {name: value for name, value in options.items() if _accepts(name, value)}
        return jax.jit(function, compiler_options=known, **settings)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return compiled()(*args, **kwargs)

    return call


def bound(function: Function, tree: Any, *static: Any) -> Function:
    """`function(tree, *static, …)`, compiled for a loop that calls it with many small arrays.

    The tree is flattened and sent once, which at every call would cost more than the rest.
    """
    leaves, structure = jax.tree.flatten(tree)
    return functools.partial(_call_flat, function, structure, static, jax.device_put(leaves))


@jit_loop(static_argnums=(0, 1, 2))
def _call_flat(function: Function, structure: Any, static: Any, leaves: Any, *arrays: Any) -> Any:
    return function(jax.tree.unflatten(structure, leaves), *static, *arrays)


@functools.cache
def _accepts(option: str, value: Any) -> bool:
    """XLA's options come and go between versions. They only affect speed, so use what exists."""
    try:
        jax.jit(lambda: (), compiler_options={option: value}).lower().compile()
    except (jax.errors.JaxRuntimeError, ValueError):
        return False
    return True


def padded_size(count: int, least: int = 4096) -> int:
    """A power of two with room for `count`, so that a new size seldom compiles anew."""
    return max(1 << (count - 1).bit_length(), least)


def padded(values: Any, size: int, axis: int = 0) -> np.ndarray:
    """`values` with their last entry along `axis` repeated up to `size`."""
    array: np.ndarray = np.asarray(values)
    return array if array.shape[axis] == size else array.take(np.arange(size), axis, mode="clip")


def in_chunks(
    function: Function, size: int, *arrays: Any, axis: int = 0, result_axis: int = 0
) -> np.ndarray:
    """`function(*arrays)` on `size` entries at a time, so that it compiles for one shape only."""
    count, before = np.shape(arrays[0])[axis], (slice(None),) * (axis % np.ndim(arrays[0]))
    if count == size:
        return np.asarray(function(*arrays))
    parts = [
        function(*(padded(x[*before, start : start + size], size, axis) for x in arrays))
        for start in range(0, count, size)
    ]
    whole = np.concatenate(parts, result_axis) if len(parts) > 1 else np.asarray(parts[0])
    return whole[*(slice(None),) * (result_axis % whole.ndim), :count]
