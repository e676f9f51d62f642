"""Training curves: cost against the usual methods, growth with the steps, and start-up."""

import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
from quenched.theory.dynamics.layout import default_poles, history_of
from threadpoolctl import threadpool_limits

import quenched as qn
from benchmarks import baselines
from benchmarks.timing import fresh_process, matvec_bandwidth, report, seconds
from quenched.numerics.precision import float64
from quenched.support.threads import cores, in_threads
from quenched.tasks.training import check_training
from quenched.theory.dynamics import scramble

PROBLEM = qn.Problem(qn.data.TwoClusters(0.5), qn.losses.logistic)
SGD, START = qn.optim.SGD(0.2, 0.3), qn.Init(0.01)
SETTING = 2, 0.5, 0.2, 0.3, 0.01, 100
PUBLIC_CODE_SECONDS = 8.9
"""IdePHICS/benefit-reusing-batch on linear GD, timed once on this kind of machine."""


def cost(name, overlap, runs):
    """CPU seconds for a standard error of 1e-3 on m at the worst step, by the 1/√cost law."""
    start = time.process_time()
    curves = np.array([overlap(seed) for seed in range(runs)])
    each = (time.process_time() - start) / runs
    spread = curves.std(axis=0, ddof=1).max()
    report(
        f"{name}: one run (m ends at {curves[:, -1].mean():.3f}, spread {spread:.2g})",
        each,
        "CPU s",
    )
    report(f"{name}: cost for 1e-3", each * (spread / 1e-3) ** 2, "CPU s")
    return each * (spread / 1e-3) ** 2


def against_other_methods():
    def theory(seed):
        return qn.theory.training(PROBLEM, SGD, 2, 100, START, seed=seed).m

    report("theory.training, logistic SGD, default tolerance", seconds(lambda: theory(0)), "s")
    ours = cost("theory.training", theory, 32)
    rng = np.random.default_rng
    with threadpool_limits(1):
        damped = cost("damped iteration", lambda s: baselines.damped_iteration(*SETTING, rng(s)), 8)
        direct = cost("simulation", lambda s: baselines.plain_simulation(*SETTING, rng(s))[0], 48)
    report("cheaper than the damped iteration by", damped / ours, "x", at_least=500)
    report("cheaper than direct simulation by", direct / ours, "x", at_least=100)

    linear = qn.Problem(qn.data.Teacher(qn.links.linear), qn.losses.square, ridge=0.5)
    arguments = linear, qn.optim.GD(0.1), 3, 100
    took = seconds(lambda: qn.theory.training(*arguments), repeats=9)
    error = float(qn.theory.training(*arguments).m_stderr.max())
    report(f"linear GD, to {error:.1g} on m", took, "s")
    report("faster than the fastest public code by", PUBLIC_CODE_SECONDS / took, "x", at_least=50)


def against_a_plain_loop():
    rng = np.random.default_rng(0)
    plain = seconds(lambda: [baselines.plain_simulation(*SETTING, rng) for _ in range(8)])
    ours = seconds(lambda: qn.simulate.training(PROBLEM, SGD, 2, 100, START, d=1000, seeds=8))
    report("plain NumPy loop, 8 seeds at d=1000", plain, "s")
    report("simulate.training, with test metrics", ours, "s", at_most=round(plain, 3))


@float64
def one_scramble(steps, particles=2**13):
    request = check_training(PROBLEM, SGD, steps, 1, False)
    process = scramble.Process(request, 2.0, *START.resolve(PROBLEM), np.ones((1, 1)), True)
    layout = process.layout(particles, default_poles(steps))
    scramble.run(
        process, layout, history_of(layout.poles), np.random.default_rng(0), lambda work: None
    )
    return layout


def growth_with_steps():
    measured = {}
    for steps in (200, 2000, 20_000):
        _, peak, (took,) = fresh_process(
            "from benchmarks.bench_training import *\n"
            f"one_scramble({min(steps, 600)})\n"
            f"print(seconds(lambda: one_scramble({steps}), {1 + 2000 // steps}, warm_up=False))"
        )
        measured[steps] = float(took), peak
        report(f"one scramble of 8,192 particles, {steps:,} steps", float(took), "s")
        report("  peak memory of the process", peak / 1e9, "GB", at_most=1)
        if steps // 10 in measured:
            time_ratio, memory_ratio = np.divide(measured[steps], measured[steps // 10])
            report("  time against a tenth of the steps", time_ratio, "x", at_most=15)
            report("  memory against a tenth of the steps", memory_ratio, "x", at_most=2)


def memory_traffic():
    for particles, steps in ((2**13, 503), (2**19, 63)):
        layout = one_scramble(steps, particles)
        tasks = [lambda s=steps, n=particles: one_scramble(s, n)] * cores()
        took = seconds(lambda tasks=tasks: list(in_threads(tasks)), 3, warm_up=False)
        # Only the two bases count: six passes a step, and a read and a write at each compression.
        rows = 6 * layout.slots + 2 * (layout.slots + layout.kept) / layout.block
        traffic = cores() * (steps + 1) * 4 * particles * rows / took
        matvec = matvec_bandwidth(2 * cores() * layout.slots, particles)
        name = f"kernel, {particles:,} particles: {traffic / 1e9:.0f} of {matvec / 1e9:.0f} GB/s"
        report(name, traffic / matvec, at_least=0.5)


def start_up():
    first = (
        "import quenched as qn\n"
        "problem = qn.Problem(qn.data.TwoClusters(0.5), qn.losses.logistic)\n"
        "qn.theory.training(problem, qn.optim.SGD(0.2, 0.3), 2, 100, qn.Init(0.01))"
    )
    took = seconds(lambda: fresh_process(first), 3, warm_up=False)
    report("first result, from starting Python", took, "s", at_most=10)
    command = [Path(sys.executable).with_name("quenched"), "--help"]
    took = seconds(lambda: subprocess.run(command, check=True, capture_output=True))
    report("quenched --help", took, "s", at_most=0.5)

    events = []
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
    changed = qn.Problem(qn.data.TwoClusters(0.7, 0.4), qn.losses.logistic, ridge=0.1)
    qn.theory.training(changed, qn.optim.SGD(0.1, 0.5), 3.5, 150, qn.Init(0.3))
    compiled = sum(name.endswith("backend_compile_duration") for name in events)
    report("compilations after changing every number", compiled, at_most=0)


def main():
    against_other_methods()
    against_a_plain_loop()
    growth_with_steps()
    memory_traffic()
    start_up()


if __name__ == "__main__":
    main()
