"""Two-time functions, matrix-free simulation, and the dense simulator's memory traffic."""

import quenched as qn
from benchmarks.timing import fresh_process, matvec_bandwidth, report, seconds

PROBLEM = qn.Problem(qn.data.TwoClusters(0.5), qn.losses.logistic, ridge=0.1)
SGD = qn.optim.SGD(0.2, 0.3)


def whole_process(name, call, most_seconds, most_gigabytes):
    took, peak, _ = fresh_process(f"from benchmarks.bench_noise import *\n{call}")
    report(f"{name}, from starting Python", took, "s", at_most=most_seconds)
    report("  peak memory", peak / 1e9, "GB", at_most=most_gigabytes)


def dense_traffic(d, steps):
    def run(count):
        qn.simulate.training(PROBLEM, SGD, 2, count, d=d, seeds=2)

    # The difference leaves out the drawing of the data.
    took = seconds(lambda: run(steps), 3) - seconds(lambda: run(0), 3)
    traffic = 2 * steps * 2 * (4 * 2 * d * d) / took
    matvec = matvec_bandwidth(2 * 2 * d, d)
    name = f"dense simulator, d={d}: {traffic / 1e9:.0f} of {matvec / 1e9:.0f} GB/s"
    report(name, traffic / matvec, at_least=0.8)


def two_time():
    qn.theory.training(PROBLEM, SGD, 2, 1000, two_time=True)


def main():
    whole_process("two-time output for 1,000 steps", "two_time()", 20, 1)
    report("  once compiled", seconds(two_time, 1), "s")
    call = "qn.simulate.training(PROBLEM, SGD, 2, 100, d=10**6, seeds=1, matrix_free=True)"
    whole_process("matrix-free, d=1e6, 100 steps", call, 60, 4)
    dense_traffic(1000, 1000)
    dense_traffic(4000, 150)


if __name__ == "__main__":
    main()
