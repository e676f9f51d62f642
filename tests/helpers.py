"""Assertions shared by the tests."""

from contextlib import contextmanager

import jax
import numpy as np


def assert_agree(theory, runs, names, sigmas=4, slack=0.0):
    """Each quantity agrees within `sigmas` joint standard errors plus slack·max(1, |value|)."""
    for name in names:
        stderr = np.hypot(theory.get(f"{name}_stderr", 0), runs.get(f"{name}_stderr", 0))
        gap = abs(runs[name] - theory[name])
        assert gap.size >= runs[name].size, f"{name}: the coordinates differ"
        allowed = sigmas * stderr + (slack + 1e-6) * np.maximum(1, abs(theory[name]))
        assert (gap <= allowed).all(), f"{name}: {(gap / allowed).values.max():.2f} × the allowance"


@contextmanager
def compilations():
    """Yield a list that gains an entry for every XLA compilation in the block."""
    seen = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            seen.append(duration)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
