"""Thesis figures 2.4.1 and 2.4.4: sign retrieval on the sphere, theory beside simulation."""

from common import claim, panels, save, size
from retrieval import PROBLEM, draw_seeds, train

import quenched as qn

D, STARTS, DESCENT = size(400, 1000), (0.5, 0.65, 0.8), qn.optim.GD(0.01)
axes = panels(4, 2)


def both(optimizer, alpha, steps, overlap, tolerance):
    arguments = PROBLEM, optimizer, alpha, steps, qn.Init(overlap=overlap)
    theory = qn.theory.training(*arguments, tolerance=tolerance)
    return theory, qn.simulate.training(*arguments, d=D, seeds=size(32, 500))


def largest_gap(pair, quantity):
    return float(abs(qn.compare(*pair)[quantity]).max())


pairs = [both(DESCENT, 2, size(500, 10_000), m, 5e-3) for m in STARTS]
labels = [text for m in STARTS for text in (f"$m_0$ = {m}", "")]
qn.plot(*sum(pairs, ()), quantities="m", labels=labels, ax=axes[0]).set_title("2.4.1a GD")
gap = max(largest_gap(pair, "m") for pair in pairs)
claim("2.4.1a: theory follows simulation", f"m within {gap:.1f}σ", gap < 4)

seeds, stuck = size(20, 50), []
for ax, m in zip(axes[1:], STARTS, strict=False):
    runs = train(DESCENT, seeds, 2, m, D, fixed_data=True)
    draw_seeds(ax, f"2.4.1b one dataset, $m_0$ = {m}", runs)
    stuck.append(int((~runs.recovered).sum()))
ours = "{}, {} and {} of {} stick".format(*stuck, seeds)
claim("2.4.1b: GD can stick from 0.5 and 0.65, not from 0.8", ours, min(stuck[:2]) > 0 == stuck[2])

optimizers = {"2.4.4a": qn.optim.PersistentSGD(0.01, 0.6, 2), "2.4.4b": qn.optim.Langevin(0.01, 1)}
for row, (figure, optimizer) in zip(axes[4:].reshape(2, 2), optimizers.items(), strict=True):
    pair, gaps = both(optimizer, 3, size(200, 1000), 0.7, 3e-3), []
    for ax, quantity in zip(row, ("m", "train_loss"), strict=True):
        qn.plot(*pair, quantities=quantity, ax=ax).set_title(f"{figure} {type(optimizer).__name__}")
        gaps.append(largest_gap(pair, quantity))
    ours = "m within {:.1f}σ, the loss {:.1f}σ".format(*gaps)
    claim(f"{figure}: theory follows simulation", ours, max(gaps) < 4)
save(__file__)
