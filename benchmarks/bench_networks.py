"""Two-layer networks: the time to a standard error of 1e-3, as the number of units grows."""

import json

import jax.numpy as jnp
import numpy as np

import quenched as qn
from benchmarks.timing import report, seconds

TEACHER = qn.data.Teacher(lambda z: jnp.tanh(z).sum() / 2**0.5, directions=2)


def main():
    for units in (1, 2, 4, 8):
        network = qn.networks.TwoLayer(jnp.tanh, np.full(units, units**-0.5))
        angles = np.linspace(0, np.pi / 2, units)
        start = qn.Init(0.5, 0.2 * np.c_[np.cos(angles), np.sin(angles)])
        arguments = qn.Problem(TEACHER, qn.losses.square, network), qn.optim.GD(0.2), 3, 100, start
        (effort,) = json.loads(qn.theory.training(*arguments).quenched)["details"]["effort"]
        took = seconds(lambda a=arguments: qn.theory.training(*a), 5 if units < 4 else 1, False)
        name = f"{units} units ({effort['scrambles']} scrambles of {effort['particles']:,})"
        report(name, took, "s", at_most=1 if units == 2 else None)
        if units == 2:
            took = seconds(lambda a=arguments: qn.simulate.training(*a, d=1000, seeds=16), 1)
            error = float(qn.simulate.training(*arguments, d=1000, seeds=16).m_stderr.max())
            report(f"  simulation, 16 seeds at d=1000, to {error:.1g} on m", took, "s")


if __name__ == "__main__":
    main()
