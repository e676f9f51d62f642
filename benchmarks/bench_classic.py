"""The classical models, each beside the plain way of computing it."""

import numpy as np

from benchmarks.timing import report, seconds
from quenched import classic


def hopfield_by_iteration(alpha, temperature):
    """Damped iteration of the two equations with Gauss–Hermite nodes, for one point."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(100)
    weights /= weights.sum()
    m = q = 1.0
    for _ in range(2000):
        noise = np.sqrt(alpha * q) / abs(1 - (1 - q) / temperature)
        spins = np.tanh((m + noise * nodes) / temperature)
        dm, dq = weights @ spins - m, weights @ spins**2 - q
        m, q = m + dm / 2, q + dq / 2
        if abs(dm) + abs(dq) < 1e-10:
            break
    return m


def pspin_by_euler(steps, dt):
    """The first-order scheme on full matrices, for p = 3 at zero temperature."""
    c, r = np.eye(steps + 1), np.eye(steps + 1)
    for t in range(steps):
        past, row = slice(t + 1), c[t, : t + 1]
        memory, noise = 3 * dt * row * r[t, past], 1.5 * dt * row**2
        pull = memory @ c[past, past] + r[past, past] @ noise
        c[t + 1, past] = c[past, t + 1] = row + dt * (pull - pull[-1] * row)
        r[t + 1, past] = r[t, past] + dt * (memory @ r[past, past] - pull[-1] * r[t, past])
    return c


def main():
    loads, temperatures = np.linspace(0.001, 0.16, 100), np.linspace(0.01, 1.5, 100)
    diagram = seconds(lambda: classic.hopfield(loads, temperatures), 3)
    report("Hopfield phase diagram, 100 × 100 points", diagram, "s", at_most=2)
    points = [(alpha, heat) for alpha in loads[5::10] for heat in temperatures[5::10]]
    plain = seconds(lambda: [hopfield_by_iteration(*point) for point in points], 1, False)
    report("  damped iteration, 100 of the points, times 100", 100 * plain, "s")

    results = []
    quench = seconds(lambda: results.append(classic.pspin(3, 0, 2000, 0.05)), 1, False)
    report("p-spin, 2,000 steps", quench, "s", at_most=10)
    euler = seconds(lambda: pspin_by_euler(2000, 0.05), 1, False)
    report("  Euler's scheme on full matrices", euler, "s")
    late = results[0].energy[500:]
    limit = np.polyfit(late.time ** (-2 / 3), late, 2)[-1]
    report("  extrapolated energy, off the threshold by", abs(limit + (4 / 3) ** 0.5), at_most=1e-3)

    noise = np.random.default_rng(0).standard_normal((200, 200))
    schedule = np.geomspace(2, 0.05, 1000)
    annealing = seconds(lambda: classic.anneal((noise + noise.T) / 20, schedule, restarts=4), 3)
    report("Glauber updates a second, 200 dense spins", 200 * 1000 * 4 / annealing / 1e6, "M")


if __name__ == "__main__":
    main()
