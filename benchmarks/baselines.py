"""What a researcher would write in NumPy for logistic SGD on two clusters."""

import numpy as np
from scipy.special import expit


def damped_iteration(alpha, variance, rate, fraction, start, steps, rng, particles=1024):
    """m(t) by the method of Mignacco's thesis: iterate the kernels to a fixed point.

    Vectorised, in float32 where it counts, with damping 1/2 and common random numbers.
    """
    fields = 1 + variance**0.5 * rng.standard_normal(particles)
    first = (variance * start) ** 0.5 * rng.standard_normal(particles)
    normals = rng.standard_normal((steps, particles))
    batches = rng.random((steps, particles)) < fraction
    noise_kernel, memory, drive = 1e-2 * np.eye(steps), np.zeros((steps, steps)), np.zeros(steps)
    m = np.zeros(steps + 1)
    for sweep in range(100):
        noise = np.linalg.cholesky(noise_kernel + 1e-10 * np.eye(steps)) @ normals
        h, g = np.zeros((steps + 1, particles)), np.zeros((steps, particles))
        tangent = np.zeros((steps + 1, steps, particles), np.float32)
        new_memory, h[0] = np.zeros((steps, steps)), first
        for t in range(steps):
            wrong = expit(-(m[t] * fields + h[t]))
            g[t] = -wrong * batches[t]
            curvature = (wrong * (1 - wrong) * batches[t]).astype(np.float32)
            pull = memory[t, : t + 1] @ h[: t + 1] + variance * g[t] - variance**0.5 * noise[t]
            h[t + 1] = h[t] - rate * pull
            slope = curvature * tangent[t, : t + 1]
            slope[t] += curvature
            new_memory[t, : t + 1] = alpha * variance * slope.mean(axis=1)
            past = tangent.reshape(steps + 1, -1)[: t + 1, : (t + 1) * particles]
            echo = (memory[t, : t + 1].astype(np.float32) @ past).reshape(t + 1, particles)
            tangent[t + 1, : t + 1] = tangent[t, : t + 1] - rate * (echo + variance * slope)
        weight = 0.5 if sweep else 1.0
        noise_kernel += weight * (alpha * variance * g @ g.T / particles - noise_kernel)
        memory += weight * (new_memory - memory)
        drive += weight * (alpha * g @ fields / particles - drive)
        previous, m = m, np.r_[0, -rate * np.cumsum(drive)]
        if np.abs(m - previous).max() < 1e-3:
            return m
    raise RuntimeError("The damped iteration did not converge.")


def plain_simulation(alpha, variance, rate, fraction, start, steps, rng, d=1000):
    """m, q, the training loss and the training error of one float32 run."""
    n = round(alpha * d)
    teacher = rng.choice(np.float32([-1, 1]), d)
    labels = np.resize(np.float32([-1, 1]), n)
    rows = rng.standard_normal((n, d), np.float32) * (variance / d) ** 0.5
    rows += np.outer(labels, teacher / d)
    w = start**0.5 * rng.standard_normal(d, np.float32)
    curves = []
    for _ in range(steps + 1):
        margins = labels * (rows @ w)
        loss = np.logaddexp(0, -margins).mean()
        curves.append((w @ teacher / d, w @ w / d, loss, (margins < 0).mean()))
        w += rate * (labels * expit(-margins) * (rng.random(n) < fraction)) @ rows
    return np.transpose(curves)
