"""The tutorial's staircase: each step on a fresh batch learns one more direction, if it is linear
given those already learnt."""

import warnings

import jax
import jax.numpy as jnp
from common import claim, panels, save, size

import quenched as qn

# That a direction is never learnt is the point of the second panel.
warnings.filterwarnings("ignore", "some overlaps m stay 0")
# A plain ReLU has no third Hermite coefficient, which the third stair needs.
network = qn.networks.TwoLayer(lambda h: jax.nn.relu(h - 1), readout=[1.0])
links = {
    "z₁ + z₁z₂ + z₁z₂z₃": (lambda z: jnp.cumprod(z).sum(), [1, 2, 3]),
    "z₁ + z₁z₂z₃": (lambda z: z[0] + z.prod(), [1, "never", "never"]),
}
for ax, (name, (link, published)) in zip(panels(2), links.items(), strict=True):
    problem = qn.Problem(qn.data.Teacher(link, 3), qn.losses.square, network)
    arguments = problem, qn.optim.FreshBatches(0.2), 10, 5
    theory = qn.theory.training(*arguments, tolerance=size(5e-3, 1e-3))
    runs = qn.simulate.training(*arguments, d=20_000, seeds=size(12, 48), matrix_free=True)
    theory, runs = (result.squeeze().drop_vars("time") for result in (theory, runs))
    qn.plot(theory, runs, quantities="m", ax=ax).set_title(name)
    learnt = (abs(theory.m) > 4 * theory.m_stderr + 1e-6).transpose("direction", "step").values
    first = [int(steps.argmax()) if steps.any() else "never" for steps in learnt]
    stated, ours = (", ".join(map(str, steps)) for steps in (published, first))
    claim(f"{name}: the directions are learnt at steps {stated}", ours, first == published)
save(__file__)
