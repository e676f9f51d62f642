"""A digest of an experiment that changes whenever its results could, in any process alike."""

import contextlib
import dis
import functools
import hashlib
import itertools
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

from quenched.model.noun import Noun, arguments_of
from quenched.numerics.functions import stage

_LIBRARIES = (sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]) + "/")
_WRITERS = {"append", "extend", "add", "update", "put"}


class Fingerprinter:
    """Follows a function into its code, closure and the globals it reads, up to the libraries."""

    def __init__(self) -> None:
        self.own_modules: set[types.ModuleType] = set()
        """The user's modules that were met on the way."""
        self._open: set[int] = set()

    def __call__(self, value: Any) -> str:
        if value is None or isinstance(value, bool | int | float | complex | str | bytes):
            plain = value.item() if isinstance(value, np.generic) else value
            return hashlib.sha256(repr(plain).encode()).hexdigest()
        if id(value) in self._open:
            return "recursion"
        self._open.add(id(value))
        try:
            return self("".join(map(self, self._parts(value))))
        finally:
            self._open.discard(id(value))

    def _parts(self, value: Any) -> Iterator[Any]:
        yield type(value).__qualname__
        if isinstance(value, Noun):
            yield from self._noun(value)
        elif isinstance(value, Mapping):
            yield from sorted(self(key) + self(part) for key, part in value.items())
        elif isinstance(value, set | frozenset):
            yield from sorted(map(self, value))
        elif isinstance(value, list | tuple):
            yield from value
        elif isinstance(value, pd.DataFrame | pd.Series):
            yield str(pd.DataFrame(value).dtypes.to_dict())
            yield pd.util.hash_pandas_object(value).to_numpy()
        elif isinstance(value, functools.partial):
            yield from (value.func, value.args, value.keywords)
        elif isinstance(value, types.MethodType):
            yield from (value.__func__, value.__self__)
        elif isinstance(value, types.FunctionType):
            yield from self._function(value)
        elif isinstance(value, types.CodeType):
            yield from (value.co_code, value.co_consts, value.co_names, value.co_varnames)
        elif isinstance(value, types.ModuleType):
            yield value.__name__
        elif isinstance(value, type):
            yield value.__qualname__
            if self._is_own(sys.modules.get(value.__module__)):
                # Python's own entries include caches that fill as the class is used.
                own = vars(value).items()
                yield {k: v for k, v in own if callable(v) or not k.startswith(("__", "_abc"))}
                yield value.__bases__
        elif isinstance(value, property):
            yield value.fget
        elif hasattr(value, "__array__"):
            array = np.asarray(value, order="C")
            yield from (array.shape, str(array.dtype))
            plain = array.dtype.kind in "biufc"
            yield hashlib.sha256(array.data).digest() if plain else array.tolist()
        elif hasattr(value, "__wrapped__"):
            yield value.__wrapped__
        elif self._is_own(sys.modules.get(type(value).__module__)) and hasattr(value, "__dict__"):
            yield from (type(value), vars(value))
        else:
            # What cannot be pickled, like a lock or a file, is no parameter of an experiment.
            with contextlib.suppress(Exception):
                yield cloudpickle.dumps(value)

    def _noun(self, noun: Noun) -> Iterator[Any]:
        signatures = noun._signatures()
        for name, part in arguments_of(noun).items():
            walked = self(part)
            if name in signatures:
                # The traced program is exact, so the walk served only to find the modules.
                staged = stage(name, part, signatures[name])
                yield staged.program.fingerprint, staged.parameters
            else:
                yield walked

    def _function(self, function: types.FunctionType) -> Iterator[Any]:
        yield function.__qualname__
        if not _is_own_file(function.__code__.co_filename):
            yield function.__module__
            # A library's closure, such as a schedule, is told apart by the values that it holds.
            yield _closure(function)
            return
        self._is_own(sys.modules.get(function.__module__))
        yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
        read, attributes = _names_read(function.__code__)
        scope = function.__globals__ | _closure(function)
        for name in sorted(read & scope.keys()):
            value = scope[name]
            yield value
            if isinstance(value, types.ModuleType) and self._is_own(value):
                yield {key: vars(value)[key] for key in attributes & vars(value).keys()}

    def _is_own(self, module: types.ModuleType | None) -> bool:
        if module is None or module.__name__ == "__main__":
            return module is not None
        own = _is_own_file(getattr(module, "__file__", None) or "<frozen")
        if own:
            self.own_modules.add(module)
        return own


def _is_own_file(path: str) -> bool:
    installed = "site-packages" in path or "dist-packages" in path
    return not (installed or path.startswith((*_LIBRARIES, "<frozen")))


def _closure(function: types.FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            values[name] = cell.cell_contents
    return values


def _names_read(code: types.CodeType) -> tuple[set[str], set[str]]:
    """The outer variables that code reads, and its attribute names.

    A log that is only ever appended to cannot change a result, so it does not count as read.
    """
    read, attributes = set(), set(code.co_names)
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for step, following in itertools.pairwise(steps):
        writes = following.opname in ("LOAD_METHOD", "LOAD_ATTR") and following.argval in _WRITERS
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_NAME") and not (
            writes and _is_statement(steps, following)
        ):
            read.add(step.argval)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            inner_read, inner_attributes = _names_read(inner)
            read, attributes = read | inner_read, attributes | inner_attributes
    return read, attributes


def _is_statement(steps: list[dis.Instruction], method: dis.Instruction) -> bool:
    """Whether the value of the call of `method` is thrown away."""
    for step, following in itertools.pairwise(steps):
        if step.opname == "CALL" and step.positions and method.positions:
            same_start = step.positions.col_offset == method.positions.col_offset
            if same_start and step.positions.lineno == method.positions.lineno:
                return following.opname == "POP_TOP"
    return False
