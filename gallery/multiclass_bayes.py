"""Thesis figures 1.3.2, 1.3.3 and the Bayes curve of 1.3.4b: a teacher with three classes."""

import numpy as np
from common import claim, panels, save, size

import quenched as qn

binary = qn.data.Teacher(qn.links.argmax, 3, qn.priors.Rademacher())
gaussian = qn.data.Teacher(qn.links.argmax, 3)
settings = {"iterations": 60, "d": size(600, 1000), "seeds": size(4, 20)}
jump, entropy, binary_overlaps, errors, overlaps, large = panels(3, 2)


def draw_overlaps(ax, title, *results):
    entries = [result.isel(direction=0, other_direction=k) for k in (0, 1) for result in results]
    labels = ["diagonal", "", "off-diagonal", ""]
    qn.plot(*entries, quantities="q", ax=ax, labels=labels).set_title(title)


alpha = np.linspace(0.05, 3.5, 70)
names = ["uninformed", "optimal"]
branches = [qn.theory.bayes(binary, alpha, name) for name in names]
runs = qn.simulate.amp(binary, [0.5, 1, 1.5, 2, 2.6, 3.3], **settings).isel(iteration=-1)
qn.plot(
    branches[0],
    runs,
    branches[1],
    quantities="test_error",
    ax=jump,
    labels=[names[0], "", names[1]],
)
informed = qn.theory.bayes(binary, alpha, "informed")
qn.plot(
    branches[0], informed, quantities="free_entropy", ax=entropy, labels=["uninformed", "informed"]
)
jump.set_title("1.3.2a Rademacher teacher")
entropy.set_title("1.3.2a inset")
draw_overlaps(binary_overlaps, "1.3.2b", branches[0], runs)
low, high = qn.thresholds.information(binary), qn.thresholds.algorithmic(binary)
claim("Rademacher: the error jumps to zero at α ≈ 2.45", f"{low:.4f}", abs(low - 2.45) < 0.005)
claim("Rademacher: AMP gets there from α ≈ 2.89", f"{high:.4f}", abs(high - 2.89) < 0.005)
stuck, free = runs.test_error.values[-2:]
claim(
    "AMP stalls in between", f"error {stuck:.3f} at α = 2.6, {free:.3f} at 3.3", stuck > 0.1 > free
)
early = runs.isel(alpha=slice(4))
worst = float(abs(qn.compare(qn.theory.bayes(binary, early.alpha.values), early).q).max())
claim("1.3.2b: AMP has the overlaps of the theory", f"within {worst:.1f}σ up to α = 2", worst < 4)

points = [0.5, 1, 2, 3, 5]
curve = qn.theory.bayes(gaussian, np.linspace(0.1, 5, 50))
runs = qn.simulate.amp(gaussian, points, **settings).isel(iteration=-1)
qn.plot(curve, runs, quantities="test_error", ax=errors, labels=["", ""])
errors.set_title("1.3.3 Gaussian teacher")
draw_overlaps(overlaps, "1.3.3 inset", curve, runs)
gap = (runs.test_error - qn.theory.bayes(gaussian, points).test_error) / runs.test_error_stderr
worst = float(abs(gap).max())
claim("Gaussian: AMP reaches the Bayes error", f"within {worst:.1f}σ", worst < 4)

tail = qn.theory.bayes(gaussian, np.geomspace(1, 1e4, 17))
qn.plot(tail, quantities="test_error", ax=large)
large.set(yscale="log", title="1.3.4b")
slope = np.log10(float(tail.test_error[-1] / tail.test_error[-5]))
ours = f"slope {slope:.3f}; {1e4 * float(tail.test_error[-1]):.3f}/α"
claim("Gaussian: the Bayes error falls as 1/α", ours, abs(slope + 1) < 0.01)
save(__file__)
