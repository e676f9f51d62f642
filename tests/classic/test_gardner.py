import math

import numpy as np
import pytest
from helpers import assert_agree
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.optimize import minimize_scalar
from scipy.special import log_ndtr, ndtr

import quenched as qn
from quenched import classic


def test_capacity():
    assert classic.gardner_capacity() == pytest.approx(2, rel=1e-12)
    assert classic.gardner_capacity(1) == pytest.approx(0.519572229605, rel=1e-10)


@pytest.mark.parametrize(("share", "margin"), [(0.5, 0), (0.97, 0), (0.3, 0.7), (0.9, 3)])
def test_volume_is_the_minimum_of_the_potential(share, margin):
    alpha = share * classic.gardner_capacity(margin)

    def potential(q):
        def integrand(z):
            return log_ndtr((np.sqrt(q) * z - margin) / np.sqrt(1 - q)) * np.exp(-z * z / 2)

        energetic = quad(integrand, -12, 12, epsabs=1e-12, limit=200)[0] / np.sqrt(2 * np.pi)
        return alpha * energetic + q / (2 * (1 - q)) + np.log1p(-q) / 2

    best = minimize_scalar(potential, bounds=(0, 0.9999), options={"xatol": 1e-10})
    result = classic.gardner_volume(alpha, margin)
    assert_allclose(result.log_volume, best.fun, rtol=1e-8)
    assert_allclose(result.q, best.x, atol=1e-6)


def test_volume_at_both_ends():
    assert classic.gardner_volume(0).log_volume == 0
    assert_allclose(classic.gardner_volume(1e-7, 0.5).log_volume, 1e-7 * np.log(ndtr(-0.5)), 1e-6)
    assert 0 < 1 - classic.gardner_volume(2 - 1e-8).q < 1e-8
    with pytest.raises(qn.NoMinimiserError, match="capacity 2"):
        classic.gardner_volume(2.5)
    with pytest.warns(qn.QuenchedWarning, match="1 of 2"):
        assert np.isnan(classic.gardner_volume([1, 3]).log_volume[1])


@pytest.mark.parametrize(("alpha", "margin"), [(0.8, 0), (0.3, 0.6)])
def test_volume_agrees_with_walkers_on_a_real_sphere(alpha, margin):
    runs = classic.simulate_gardner_volume(alpha, margin, d=20, seeds=12)
    assert_agree(classic.gardner_volume(alpha, margin), runs, ["log_volume", "q"])


def test_one_constraint_leaves_half_the_sphere():
    runs = classic.simulate_gardner_volume(0.1, d=10, seeds=32)
    assert abs(runs.log_volume + np.log(2) / 10) < 4 * runs.log_volume_stderr


def test_cover_counts_dichotomies():
    counted = 2 * sum(math.comb(11, k) for k in range(5)) / 2**12
    assert_allclose(
        classic.cover_probability([0.6, 1, 2, 2.4], 5).probability, [1, 1, 0.5, counted]
    )


def test_linear_programs_follow_cover():
    alpha = [1.6, 2, 2.4]
    runs = classic.simulate_gardner(alpha, d=10, seeds=150)
    assert_agree(classic.cover_probability(alpha, 10), runs, ["probability"])


def test_storage_with_a_margin_ends_at_the_capacity():
    alpha = classic.gardner_capacity(0.5) * np.array([0.75, 1.3])
    assert list(classic.simulate_gardner(alpha, 0.5, d=200, seeds=6).probability) == [1, 0]


def test_refusals():
    for call in (
        lambda: classic.gardner_capacity(-0.1),
        lambda: classic.gardner_volume(1, -0.1),
        lambda: classic.simulate_gardner(1, -0.1, d=10, seeds=2),
    ):
        with pytest.raises(qn.UnsupportedError, match="replica symmetry"):
            call()
    with pytest.raises(qn.NoMinimiserError, match="volume is zero"):
        classic.simulate_gardner_volume(6, d=10, seeds=2)
