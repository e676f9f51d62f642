"""Thesis figures 2.3.6 to 2.3.9: how far two runs of persistent SGD drift apart."""

import numpy as np
from common import claim, panels, save, size

import quenched as qn

# The caption of 2.3.6 has a ridge of 0.5, but zero loss needs none, as in 2.3.7.
SOLVABLE = qn.Problem(qn.data.TwoClusters(0.5), qn.losses.squared_hinge), 0.2, 0.5, size(300, 2000)
FRUSTRATED = qn.Problem(qn.data.TwoClusters(1), qn.losses.squared_hinge, ridge=1), 0.05, 8, 200
axes = panels(3, 2)


def scan(setting, cases):
    problem, rate, alpha, steps = setting
    theories, runs = {}, {}
    for label, (fraction, persistence) in cases.items():
        arguments = problem, qn.optim.PersistentSGD(rate, fraction, persistence), alpha, steps
        theories[label] = qn.theory.training(*arguments, replicas=2, tolerance=size(1e-2, 1e-3))
        runs[label] = qn.simulate.training(
            *arguments, replicas=2, d=size(300, 750), seeds=size(4, 100)
        )
    return theories, runs


def panel(ax, title, quantity, theories, runs):
    results, labels = [*theories.values(), *runs.values()], [*theories, *runs]
    qn.plot(*results, quantities=quantity, labels=labels, ax=ax).set_title(title)
    ends = [float(theory[quantity][-1]) for theory in theories.values()]
    return ends, "; ".join(f"{label}: {end:.3f}" for label, end in zip(theories, ends, strict=True))


persistences = {f"τ = {tau}": (0.3, tau) for tau in (0.5, 2, 4)}
fractions = {f"b = {b}": (b, 2) for b in (0.1, 0.4, 0.8, 0.99)}
by_persistence, by_fraction = scan(SOLVABLE, persistences), scan(SOLVABLE, fractions)
ends, text = panel(axes[0], "2.3.6", "distance", *by_persistence)
claim("2.3.6: the distance grows with persistence", text, np.all(np.diff(ends) > 0))
ends, text = panel(axes[1], "2.3.6", "distance", *by_fraction)
claim("2.3.6: it peaks at a middling batch", text, 0 < np.argmax(ends) < 3)

# Support vectors are counted at equal progress: where the loss has fallen a thousandfold.
points = [
    theory.isel(
        step=int(np.argmax(theory.train_loss.values < 1e-3 * theory.train_loss.values[0])) or -1
    )
    for theory in (*by_persistence[0].values(), *by_fraction[0].values())
]
support, distance = np.transpose([(point.support_fraction, point.distance) for point in points])
axes[2].plot(support, distance, "o")
axes[2].set(title="2.3.7", xlabel="support fraction", ylabel="distance")
correlation = np.corrcoef(support, distance)[0, 1]
claim(
    "2.3.7: fewer support vectors, more distance",
    f"correlation {correlation:.2f}",
    correlation < -0.5,
)
_, text = panel(axes[3], "2.3.8", "support_fraction", *by_fraction)
pairs = zip(*(results.values() for results in by_fraction), strict=True)
gap = max(abs(float(t.support_fraction[-1] - r.support_fraction[-1])) for t, r in pairs)
claim(
    "2.3.8: theory gives the share of support vectors", f"{text}; simulated ± {gap:.2f}", gap < 0.04
)

ends, text = panel(axes[4], "2.3.9", "distance", *scan(FRUSTRATED, persistences))
claim("2.3.9: without a solution too, it grows with persistence", text, np.all(np.diff(ends) > 0))
ends, text = panel(axes[5], "2.3.9", "distance", *scan(FRUSTRATED, fractions))
claim("2.3.9: and peaks at a middling batch", text, 0 < np.argmax(ends) < 3)
save(__file__)
