"""Double precision as a scope, so that importing the library changes no JAX setting."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax
from jax.extend.core import get_opaque_trace_state

from quenched.support.errors import NOT_DIFFERENTIABLE

P = ParamSpec("P")
R = TypeVar("R")


def float64(function: Callable[P, R]) -> Callable[P, R]:
    """Run `function` with 64-bit JAX. The scope is per thread: wrap workers' tasks too."""

    @functools.wraps(function)
    def scoped(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            with jax.enable_x64(True):
                return function(*args, **kwargs)
        except (TypeError, jax.errors.UnexpectedTracerError) as error:
            if _from_tracer(error) and _is_transformed():
                raise TypeError(NOT_DIFFERENTIABLE) from error
            raise

    return scoped


def _from_tracer(error: BaseException | None) -> bool:
    kinds = jax.errors.JAXTypeError, jax.errors.UnexpectedTracerError
    return error is not None and (isinstance(error, kinds) or _from_tracer(error.__cause__))


def _is_transformed() -> bool:
    """Whether the caller runs under a transformation, such as `jax.grad`."""
    ours = get_opaque_trace_state()
    with jax.core.eval_context():
        return bool(ours != get_opaque_trace_state())
