"""The manual's picture: Adam against SGD on a power law, the XOR mixture, and epochs."""

import jax
import numpy as np
from common import panels, save

import quenched as qn


def draw(ax, title, problem, optimizers, *arguments, d, tolerance=1e-2):
    results, labels = [], []
    for name, optimizer in optimizers.items():
        results.append(qn.theory.training(problem, optimizer, *arguments, tolerance=tolerance))
        results.append(qn.simulate.training(problem, optimizer, *arguments, d=d, seeds=12))
        labels += [name, ""]
    results = [result.swap_dims(step="epoch").drop_vars(["step", "time"]) for result in results]
    qn.plot(*results, quantities=["test_error"], ax=ax, labels=labels)
    ax.set_title(title)


adam, xor, epochs = panels(3)

spectrum = qn.data.Spectrum.power_law(1.5, 0.5, size=20)
problem = qn.Problem(qn.data.Teacher(qn.links.sign, spectrum=spectrum), qn.losses.logistic)
optimizers = {"SGD": qn.optim.SGD(0.2, 0.25), "Adam": qn.optim.Adam(0.1, batch_fraction=0.25)}
draw(adam, "Power-law inputs", problem, optimizers, 4, 120, qn.Init(0.01), d=800)

centres = np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])
data = qn.data.Clusters(centres, labels=[1, 1, -1, -1], variances=0.1)
network = qn.networks.TwoLayer(jax.nn.relu, readout=[1, 1, -1, -1])
problem = qn.Problem(data, qn.losses.logistic, network, ridge=0.1)
start = qn.Init(1, 0.1 * centres)
draw(xor, "XOR mixture, four ReLU units", problem, {"GD": qn.optim.GD(0.5)}, 4, 40, start, d=600)

spectrum = qn.data.Spectrum([1, 0.02], [0.8, 0.2], [0.5, 0.5])
data = qn.data.Teacher(qn.links.linear, spectrum=spectrum)
sgd = {"reshuffled SGD": qn.optim.SGD(0.3, 0.5, batches="reshuffled")}
problem = qn.Problem(data, qn.losses.square)
draw(epochs, "Double descent over epochs", problem, sgd, 1.3, 600, qn.Init(0), d=400)
epochs.set_xscale("symlog")
epochs.set_xlim(left=0)
save(__file__)
