"""The perceptron with weights ±1, which both texts quote: a first-order jump, and a hard phase."""

import numpy as np
from common import claim, panels, save, size

import quenched as qn

data = qn.data.Teacher(qn.links.sign, prior=qn.priors.Rademacher())
errors, landscape = panels(2)

alpha = np.linspace(0.05, 1.8, 176)
uninformed, optimal = (qn.theory.bayes(data, alpha, name) for name in ("uninformed", "optimal"))
settings = {"d": size(1500, 5000), "seeds": size(6, 20)}
runs = qn.simulate.amp(data, [0.3, 0.6, 1, 1.3, 1.7], 50, **settings).isel(iteration=-1)
labels = ["AMP", "", "Bayes-optimal"]
qn.plot(uninformed, runs, optimal, quantities="test_error", ax=errors, labels=labels)

low, high = qn.thresholds.information(data), qn.thresholds.algorithmic(data)
overlaps = np.append(np.linspace(0.3, 0.95, 40), 1 - np.geomspace(0.045, 1e-6, 30))
for value in (1.1, low, 1.35, high):
    potential = qn.theory.potential(data, value, overlaps)
    landscape.plot(overlaps, potential.free_entropy, label=f"α = {value:.4g}")
landscape.set(xlabel="overlap $q$", ylabel="replica potential")
landscape.legend(frameon=False, fontsize="small")
save(__file__)

claim("Tutorial: the error jumps to zero at α = 1.245", f"{low:.5f}", abs(low - 1.245) < 5e-4)
claim("Thesis: at 1.249", f"{low:.5f}", abs(low - 1.249) < 5e-4)
stuck, free = runs.test_error.values[-2:]
ours = f"{high:.4f}; real runs have error {stuck:.3f} at α = 1.3, {free:.3f} at 1.7"
claim("AMP gets there from 1.493", ours, abs(high - 1.493) < 1e-3 and stuck > 0.1 > free)
