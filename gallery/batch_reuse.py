"""The tutorial's batch reuse: a second pass learns z³ − 3z, and fresh batches do not."""

import jax
from common import claim, panels, save, size

import quenched as qn

network = qn.networks.TwoLayer(jax.nn.relu, readout=[1.0])
problem = qn.Problem(qn.data.Teacher(lambda z: z**3 - 3 * z), qn.losses.square, network)
results = []
for optimizer in (qn.optim.FreshBatches(0.1), qn.optim.GD(0.1)):
    results.append(qn.theory.training(problem, optimizer, 4, 6, tolerance=size(1e-2, 3e-3)))
    results.append(
        qn.simulate.training(
            problem, optimizer, 4, 6, d=40_000, seeds=size(8, 32), matrix_free=True
        )
    )
qn.plot(*results, quantities="m", labels=["fresh", "", "reused", ""], ax=panels()[0])

fresh, reused = results[0].m, results[2].m
largest = float(abs(fresh).max())
claim("Fresh batches learn nothing", f"m stays within {largest:.3f} of 0", largest < 0.02)
text = f"m = {float(reused[1]):z.3f} after one step, and {float(reused[2]):.3f} after two"
claim("A reused batch learns from the second step", text, abs(reused[1]) < 0.02 < abs(reused[2]))
save(__file__)
