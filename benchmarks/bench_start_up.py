"""What a new process waits for, in units of the imports that any such program needs."""

import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax

import quenched as qn
from benchmarks.timing import fresh_process, report, seconds

IMPORTS = "import jax.numpy, xarray, scipy.special\njax.numpy.zeros(3)"
PROBLEM = "qn.Problem(qn.data.TwoClusters({0}), qn.losses.logistic, ridge={0} - 0.5)"
FIRST_CALLS = {
    "training": f"qn.theory.training({PROBLEM}, qn.optim.SGD(0.2, 0.3), 2, 100, qn.Init(0.01))",
    "erm": "qn.theory.erm(qn.Problem(qn.data.Teacher(qn.links.sign), qn.losses.logistic, "
    "ridge={0}), [0.1 * k for k in range(1, 51)])",
    "bayes": "qn.theory.bayes(qn.data.Teacher(qn.links.sign), 1 + {0})",
}
LONG_CALLS = {
    "theory.training": f"qn.theory.training({PROBLEM}, qn.optim.SGD(0.2, 0.3), 2, 50_000)",
    "simulate.training": f"qn.simulate.training({PROBLEM}, qn.optim.GD(0.2), 2, 50_000, "
    "d=1000, seeds=2)",
    "theory.bayes": "qn.theory.bayes(qn.data.Teacher(qn.links.absolute), "
    "[{0} + 0.001 * k for k in range(3000)])",
}


def first_calls(rounds=3):
    for name, call in FIRST_CALLS.items():
        cold, warm = [], []
        for _ in range(rounds):
            with tempfile.TemporaryDirectory() as cache:
                imports = fresh_process(IMPORTS)[0]
                for ratios, number in ((cold, 0.5), (warm, 0.55)):
                    code = f"import quenched as qn\n{call.format(number)}"
                    ratios.append(fresh_process(code, QUENCHED_CACHE=cache)[0] / imports)
        report("imports", imports, "s")
        report(f"first {name}, empty cache", statistics.median(cold), "x", at_most=3)
        report(f"first {name}, later process", statistics.median(warm), "x", at_most=1.7)


def interruptions():
    for name, call in LONG_CALLS.items():
        code = (
            f"import os, quenched as qn\nos.environ['QUENCHED_CACHE'] = 'off'\nqn.{name}\n"
            f"print(flush=True)\ntry:\n    {call.format(0.6)}\n"
            "except KeyboardInterrupt:\n    print()"
        )
        waits = []
        for delay in (0.5, 4):
            with subprocess.Popen([sys.executable, "-uc", code], stdout=subprocess.PIPE) as child:
                child.stdout.readline()
                time.sleep(delay)
                child.send_signal(signal.SIGINT)
                waits.append(seconds(child.stdout.readline, 1, warm_up=False))
        report(f"Ctrl-C in {name}, compiling or not", max(waits), "s", at_most=2)


def changed_numbers():
    problem = qn.Problem(qn.data.TwoClusters(0.5), qn.losses.logistic)
    qn.theory.training(problem, qn.optim.SGD(0.2, 0.3), 2, 100, qn.Init(0.01))
    events = []
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
    changed = qn.Problem(qn.data.TwoClusters(0.7, 0.4), qn.losses.logistic, ridge=0.1)
    qn.theory.training(changed, qn.optim.SGD(0.1, 0.5), 3.5, 150, qn.Init(0.3))
    compiled = sum(name.endswith("backend_compile_duration") for name in events)
    report("compilations after changing every number", compiled, at_most=0)


def main():
    first_calls()
    interruptions()
    changed_numbers()
    command = [Path(sys.executable).with_name("quenched"), "--help"]
    took = seconds(lambda: subprocess.run(command, check=True, capture_output=True))
    report("quenched --help", took, "s", at_most=0.5)


if __name__ == "__main__":
    main()
