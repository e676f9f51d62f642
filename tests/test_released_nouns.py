"""Nouns that release 0.1 pickled still load, equal new ones, and solve."""

import pickle
from pathlib import Path

import pytest
import xarray as xr

import quenched as qn
from quenched import Problem, data, links, losses, noise, optim

OLD = pickle.loads((Path(__file__).parent / "fixtures" / "release-1" / "nouns.pickle").read_bytes())
OUTLIERS = noise.Mixture([0.1, 4], [0.9, 0.1])
SPECTRUM = data.Spectrum([2, 0.5], [0.25, 0.75], [0.6, 0.4])
NEW = {
    "clusters": Problem(data.TwoClusters(0.6, 0.3), losses.logistic, ridge=0.1, bias=True),
    "sparse": Problem(
        data.Teacher(links.linear, 1, qn.priors.GaussBernoulli(0.3), OUTLIERS),
        losses.huber(0.7),
        lasso=0.05,
    ),
    "spectrum": Problem(
        data.Teacher(links.sign, noise=noise.Flip(0.1), spectrum=SPECTRUM), losses.hinge, ridge=0.3
    ),
    "door": Problem(data.ThreeClusters(0.4), losses.logistic, qn.networks.Door(0.7)),
    "sgd": optim.SGD(0.2, 0.3, 0.5),
    "persistent": optim.PersistentSGD(0.1, 0.3, 2),
    "langevin": optim.Langevin(0.1, 0.2),
    "init": qn.Init(0.5, 0.1),
    "kernel": qn.kernels.PowerLaw(2),
}


def training(problem, optimizer):
    return lambda n: qn.theory.training(n[problem], n[optimizer], 2, 3, n["init"], tolerance=0.1)


def test_they_equal_new_ones():
    assert OLD == NEW
    assert set(OLD.values()) == set(NEW.values())


@pytest.mark.parametrize(
    "solve",
    [
        lambda n: qn.theory.erm(n["sparse"], 2),
        lambda n: qn.theory.erm(n["spectrum"], 2),
        lambda n: qn.theory.kernel_ridge(n["kernel"], n["kernel"], 50, 0.1),
        lambda n: qn.simulate.training(n["clusters"], n["sgd"], 2, 3, d=20, seeds=2),
        training("clusters", "sgd"),
        training("clusters", "persistent"),
        training("door", "langevin"),
    ],
)
def test_they_solve_as_new_ones_do(solve):
    xr.testing.assert_identical(solve(OLD), solve(NEW))
