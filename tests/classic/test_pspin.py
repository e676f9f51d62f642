import numpy as np
import pytest
from helpers import assert_agree, assert_would_catch
from numpy.testing import assert_allclose
from scipy.special import ive

import quenched as qn
from quenched import classic


@pytest.mark.parametrize(("p", "dt"), [(3, 0.1), (4, 0.06)])
def test_gradient_flow_ends_at_the_threshold_energy(p, dt):
    late = classic.pspin(p, 0, 1000, dt).energy[250:]
    limit = np.polyfit(late.time ** (-2 / 3), late, 2)[-1]
    assert limit == pytest.approx(-np.sqrt(2 * (p - 1) / p), abs=2e-4)


def test_two_spins_follow_bessel_functions_to_third_order():
    errors = []
    for dt in (0.1, 0.05):
        result = classic.pspin(2, 0, round(8 / dt), dt).isel(time=slice(1, None))
        t = result.time.values
        errors.append(abs(result.energy + ive(2, 4 * t) / ive(1, 4 * t)).max())
        correlation = ive(1, 2 * t) / t / np.sqrt(ive(1, 4 * t) / (2 * t))
        assert_allclose(result.correlation, correlation, atol=dt**3)
    assert errors[1] < errors[0] / 7 < 1e-4


@pytest.mark.parametrize("p", [3, {2: 0.5, 4: 1.0}])
def test_high_temperature_is_in_equilibrium(p):
    temperature = 1.8
    result = classic.pspin(p, temperature, 600, 0.02, waiting_times=[7, 7.02])
    late = result.where(result.time >= result.waiting_time)
    assert abs(temperature * late.integrated_response - (1 - late.correlation)).max() < 2e-4
    variance = 0.5 if p == 3 else 0.625
    assert result.energy[-1] == pytest.approx(-variance / temperature, abs=1e-4)


def test_low_temperature_ages_and_breaks_the_relation():
    result = classic.pspin(3, 0.3, 600, 0.1, waiting_times=[5, 20])
    young, old = (result.sel(waiting_time=wait, time=wait + 40) for wait in (5, 20))
    assert old.correlation > young.correlation + 0.1
    assert 0.3 * young.integrated_response < 0.8 * (1 - young.correlation)


@pytest.mark.parametrize(("p", "temperature"), [(3, 0), (2, 0.5), ({2: 0.5, 3: 1.0}, 0.3)])
def test_theory_matches_a_real_spin_glass(p, temperature):
    arguments = p, temperature, 80, 0.04, [0, 1]
    runs = classic.simulate_pspin(*arguments, d=150, seeds=16)
    names = ["energy", "correlation", "response", "integrated_response"]
    # The slack is the finite-size bias, of order 1/d.
    theory = classic.pspin(*arguments)
    assert_agree(theory, runs, names, slack=1 / 150)
    assert_would_catch(0.03, theory, runs, "correlation", slack=1 / 150)


def test_refusals():
    with pytest.raises(ValueError, match="temperature must be at least 0"):
        classic.pspin(3, -0.1)
    with pytest.raises(ValueError, match=r"at most 0\.144"):
        classic.pspin(3, dt=0.5)
    with pytest.raises(ValueError, match="waiting_times must be at most"):
        classic.pspin(3, steps=10, waiting_times=5)
    with pytest.raises(ValueError, match="limit"):
        classic.pspin(3, steps=10**6)
    with pytest.raises(qn.UnsupportedError, match="p up to 3"):
        classic.simulate_pspin(4, d=20, seeds=1)
