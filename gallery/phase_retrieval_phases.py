"""The tutorial's phases of phase retrieval, y = z²: impossible, hard and easy."""

import jax.numpy as jnp
import numpy as np
from common import claim, panels, save, size

import quenched as qn

data = qn.data.Teacher(jnp.square)
settings = {"d": size(1000, 5000), "seeds": size(6, 20), "init": "spectral"}
phases, steps = panels(2)

alpha = np.linspace(0.2, 1.5, 131)
uninformed, optimal = (qn.theory.bayes(data, alpha, name) for name in ("uninformed", "optimal"))
runs = qn.simulate.amp(data, [0.3, 0.7, 0.85, 1.0, 1.25, 1.4], 150, **settings).isel(iteration=-1)
labels = ["AMP", "", "Bayes-optimal"]
qn.plot(uninformed, runs, optimal, quantities="weight_mse", ax=phases, labels=labels)

for value in (0.8, 1.05, 1.3):
    evolution = qn.theory.amp(data, value, 50, overlap=0.05)
    steps.plot(evolution.iteration, evolution.q, label=f"α = {value}")
steps.set(xlabel="iteration", ylabel="overlap $m$", title="State evolution")
steps.legend(frameon=False, loc=(0.65, 0.62), fontsize="small")

weak = qn.thresholds.weak_recovery(data)
low, high = qn.thresholds.information(data), qn.thresholds.algorithmic(data)
claim("Nothing is learnt below α = 1/2", f"{weak:.4f}", abs(weak - 0.5) < 1e-4)
claim("A hard phase precedes exact recovery", f"from {low:.4f} to {high:.4f}", low < high)
save(__file__)
