"""Least squares on a linear teacher, mode by mode over the Marchenko–Pastur law: an oracle."""

import numpy as np
import xarray as xr


def spectrum(alpha, nodes):
    """The eigenvalues of XᵀX/d, with an atom at zero first, and their weights."""
    angles = (np.arange(nodes) + 0.5) * np.pi / nodes
    modes = 1 + alpha + 2 * np.sqrt(alpha) * np.cos(angles)
    weights = 2 * alpha * np.sin(angles) ** 2 / modes / nodes
    return np.r_[0, modes], np.r_[max(1 - weights.sum(), 0), weights]


def linear_descent(alpha, ridge, rate, variance, steps, momentum=0.0, noise=0.0, fraction=1.0):
    """`variance` is that of w(0). Random batches kick each mode in proportion to the loss."""
    modes, weights = spectrum(alpha, 4000)
    stiffness = fraction * modes + ridge
    # Each mode of w is gain·(Xᵀy) + memory·w(0), and what the kicks have added.
    state, velocity, push = np.array([0 * modes, 1 + 0 * modes]), 0, np.array([[fraction], [0]])
    xx = xv = vv = 0 * modes
    rows = []
    for _ in range(steps + 1):
        gain, memory = state
        signal, scatter = gain * modes, variance * memory**2 + xx
        error = (signal - 1) ** 2 + scatter + noise * modes * gain**2
        unfitted = noise * (alpha + weights @ (signal * (signal - 2)))
        loss = (weights @ (modes * ((signal - 1) ** 2 + scatter)) + unfitted) / (2 * alpha)
        m, excess = weights @ signal, weights @ error
        rows.append([m, excess + 2 * m - 1, excess + noise, loss])
        velocity = momentum * velocity - rate * (stiffness * state - push)
        state = state + velocity
        pull, kick = rate * stiffness, rate**2 * fraction * (1 - fraction) * modes * 2 * loss
        xv, vv = (
            momentum * xv - pull * xx,
            momentum**2 * vv - 2 * momentum * pull * xv + pull**2 * xx + kick,
        )
        xx, xv = xx + 2 * xv + vv, xv + vv
    names = "m", "q", "test_error", "train_loss"
    return xr.Dataset(
        {name: ("step", x) for name, x in zip(names, np.transpose(rows), strict=True)}
    )


def stability_limit(alpha, momentum, fraction):
    """The largest rate at which the mean square of the weights stays finite, with no ridge."""
    modes, weights = spectrum(alpha, 4000)
    low, high = 0.0, 2 * (1 + momentum) / (fraction * modes.max())
    for _ in range(50):
        rate = (low + high) / 2
        pull = rate * fraction * modes
        echo = rate * (1 - fraction) * modes * (1 + momentum) / (2 * (1 + momentum) - pull)
        low, high = (rate, high) if weights @ echo < alpha * (1 - momentum) else (low, rate)
    return low
