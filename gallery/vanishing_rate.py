"""Thesis figure 2.3.5: with a ridge, SGD at a vanishing rate does not end where GD does."""

from common import claim, lead, panels, save, size

import quenched as qn

RATES, FRACTION = (0.01, 0.03, 0.1), 0.3
NAMES = {"m": "overlap $m$", "test_error": "test error", "train_loss": "loss", "q": "squared norm"}


def problem(ridge=1.0):
    return qn.Problem(qn.data.TwoClusters(1), qn.losses.squared_hinge, ridge=ridge)


def end(verb, rate, **options):
    sgd = qn.optim.SGD(rate, FRACTION)
    return verb(problem(), sgd, 6, round(size(6, 30) / rate), **options).isel(step=-1)


theories = [end(qn.theory.training, rate, tolerance=size(1e-2, 1e-3)) for rate in RATES]
runs = [end(qn.simulate.training, rate, d=size(325, 1500), seeds=size(8, 150)) for rate in RATES]
plain, scaled = (qn.theory.erm(problem(ridge), 6) for ridge in (1, 1 / FRACTION))
axes = panels(2, 2)
for ax, (name, words) in zip(axes, NAMES.items(), strict=True):
    ax.semilogx(RATES, [theory[name] for theory in theories], label=f"SGD, b = {FRACTION}")
    means, errors = ([run[key].item() for run in runs] for key in (name, f"{name}_stderr"))
    ax.errorbar(RATES, means, errors, fmt="oC0", ms=3, mfc="w")
    ax.axhline(plain[name], color="k", label="GD")
    ax.axhline(scaled[name], color="k", linestyle="--", label="GD with ridge/b")
    ax.set(xlabel="learning rate", ylabel=f"final {words}")
axes[0].legend(frameon=False, fontsize="small")
save(__file__)

gap = lead(plain.assign(m_stderr=0), theories[0], "m")
ours = "m = {:.3f} at rate 0.01; GD {:.3f}; GD with ridge/b {:.3f}"
ours = ours.format(*(result.m.item() for result in (theories[0], plain, scaled)))
claim("2.3.5: SGD at a vanishing rate is not GD", ours, gap > 4)
