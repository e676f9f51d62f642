"""The tutorial's double descent: random features in width and in samples, bias and variance."""

import jax.scipy.special
import numpy as np
from common import claim, panels, save, size

import quenched as qn

axes = panels(2, 2)
teacher, erf, alpha = qn.data.Teacher(qn.links.sign), jax.scipy.special.erf, 3.0
widths, few = np.geomspace(0.1, 100, 150), np.array([0.3, 1, 2, 4.5, 10])


def problem(width, loss=qn.losses.square, ridge=1e-4):
    return qn.Problem(qn.data.RandomFeatures(teacher, erf, width), loss, ridge=ridge)


curves = {}
for loss, ridge in [(qn.losses.logistic, 1e-4), (qn.losses.square, 0.1), (qn.losses.square, 1e-4)]:
    curves[loss, ridge] = curve = qn.theory.erm(problem(widths, loss, ridge), alpha)
    (line,) = axes[0].semilogx(
        widths / alpha, curve.test_error, label=f"{loss.__name__}, λ = {ridge:g}"
    )
    runs = qn.simulate.erm(problem(few, loss, ridge), alpha, d=size(100, 500), seeds=6)
    axes[0].errorbar(
        few / alpha, runs.test_error, runs.test_error_stderr, fmt="o", ms=3, color=line.get_color()
    )
kernel = qn.theory.erm(problem(np.inf), alpha).test_error.item()
axes[0].axhline(kernel, color="k", ls="--", lw=0.8, label="square, kernel limit")
axes[0].set(xlabel="p/n", ylabel="test error", title="in width, at n/d = 3")

for ax, names in [
    (axes[1], ("test_mse", "squared_bias", "variance")),
    (axes[2], ("weight_norm2", "train_loss")),
]:
    for name in names:
        (line,) = ax.loglog(widths / alpha, curve[name], label=name.replace("_", " "))
        ax.errorbar(
            few / alpha, runs[name], runs[f"{name}_stderr"], fmt="o", ms=3, color=line.get_color()
        )
    ax.set(xlabel="p/n", title="square loss, λ = 1e-4")

samples = np.geomspace(0.1, 30, 120)
for ridge in (1e-4, 1e-2, 0.1):
    errors = qn.theory.erm(problem(2.0, ridge=ridge), samples).test_error
    axes[3].semilogx(samples / 2, errors, label=f"λ = {ridge:g}")
axes[3].set(xlabel="n/p", ylabel="test error", title="in samples, at p/d = 2")
for ax in axes:
    ax.legend(fontsize="x-small")

peaks = [
    widths[curve[name].values.argmax()] / alpha for name in ("test_mse", "variance", "weight_norm2")
]
claim(
    "the error peaks at p = n, with the variance and the norm",
    "at p/n = {:.2f}, {:.2f}, {:.2f}".format(*peaks),
    max(abs(np.array(peaks) - 1)) < 0.05,
)
narrow = curve.test_error.values[widths < alpha].min()
claim(
    "interpolating with many features generalises well",
    f"error {kernel:.3f} at p = ∞; at best {narrow:.3f} for p < n",
    kernel < narrow,
)
falls = (np.diff(curves[qn.losses.square, 0.1].test_error) < 0).all()
claim(
    "enough ridge removes the peak",
    f"at λ = 0.1 the error {'falls' if falls else 'does not fall'} throughout",
    falls,
)
save(__file__)
