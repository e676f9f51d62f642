"""Hermite reports and the online equations, the latter beside their simulation."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.stats import ortho_group

import quenched as qn
from benchmarks.timing import README_CURVE, released_seconds, report, seconds

ROTATION = ortho_group.rvs(3, random_state=1)


def staircase(z):
    return jnp.sum(jnp.cumprod(ROTATION @ z))


def parity(z):
    return jnp.sign(jnp.prod(ROTATION @ z))


def committee(activation):
    teacher = qn.data.Teacher(lambda z: jnp.sum(activation(z)), 2)
    return qn.Problem(teacher, qn.losses.square, qn.networks.TwoLayer(activation, [1, 1]))


def main():
    report("hermite.coefficients, sign", seconds(lambda: qn.hermite.coefficients(jnp.sign)), "s")
    for link in (staircase, parity):
        elapsed = seconds(lambda link=link: qn.hermite.report(link, 3), 1)
        report(f"hermite.report, rotated {link.__name__} of 3 directions", elapsed, "s")

    unit = released_seconds(README_CURVE)
    report("the README's curve in the first release", unit, "s")
    init, times = qn.Init(0.25, [[0.1, 0.05], [0.05, 0.1]]), np.linspace(0, 120, 25)
    for name, activation in (("tanh", jnp.tanh), ("ReLU", jax.nn.relu)):
        arguments, found = (committee(activation), qn.optim.OnePass(0.5), times, init), []
        elapsed = seconds(lambda a=arguments, f=found: f.append(qn.theory.online(*a)), 1)
        report(f"theory.online, 2 {name} units up to alpha = 120", elapsed, "s")
        report("  against that curve", elapsed / unit, "x", at_most=3)
        report("  largest standard error of m", float(found[0].m_stderr.max()))
        elapsed = seconds(
            lambda a=arguments, f=found: f.append(qn.simulate.online(*a, d=500, seeds=8)), 1, False
        )
        report("  simulate.online, d = 500 and 8 seeds", elapsed, "s")
        report("  largest standard error of m", float(found[-1].m_stderr.max()))

    noisy = qn.data.Teacher(qn.links.linear, noise=qn.noise.Gaussian(0.1))
    power_law = qn.data.Teacher(
        qn.links.linear, spectrum=qn.data.Spectrum.power_law(1.5, 1.2, 4000)
    )
    for name, data in (("isotropic inputs", noisy), ("4,000 eigenvalues", power_law)):
        arguments = qn.Problem(data, qn.losses.square), qn.optim.OnePass(0.5), [1, 100, 1e4]
        elapsed = seconds(lambda a=arguments: qn.theory.online(*a), 3)
        report(f"theory.online, linear regression to alpha = 10,000, {name}", elapsed, "s")
        report("  against that curve", elapsed / unit, "x", at_most=3)


if __name__ == "__main__":
    main()
