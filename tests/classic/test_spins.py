import itertools

import numpy as np
import pytest
from helpers import assert_agree, compilations
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.integrate import quad, solve_ivp
from scipy.stats import norm

import quenched as qn
from quenched import classic


def configurations(d):
    return np.array(list(itertools.product([-1.0, 1.0], repeat=d)))


@given(st.floats(0, 20), st.floats(-3, 3), st.floats(-1, 1))
def test_curie_weiss_sits_at_the_top_of_its_potential(beta, coupling, field):
    result = classic.curie_weiss(beta, coupling, field)
    m = float(result.m)
    local = beta * (coupling * m + field)
    assert m == pytest.approx(np.tanh(local), abs=1e-12)
    assert result.free_entropy == pytest.approx(
        np.log(2 * np.cosh(local)) - beta * coupling * m**2 / 2
    )
    curve = classic.curie_weiss_potential(np.linspace(-1, 1, 2001), beta, coupling, field)
    assert -1e-12 < curve.rate.min() < 1e-3


def test_curie_weiss_orders_at_one_with_exponent_one_half():
    m = classic.curie_weiss([0.5, 1, 1 + 1e-6]).m
    assert_allclose(m, [0, 0, np.sqrt(3e-6)], rtol=1e-5)


def test_exact_sum_is_the_enumeration_and_tends_to_the_limit():
    m = configurations(10).mean(axis=1)
    weights = np.exp(1.3 * 10 * (0.8 * m**2 / 2 - 0.2 * m))
    exact = classic.curie_weiss(1.3, 0.8, -0.2, d=10)
    assert_allclose(exact.free_entropy, np.log(weights.sum()) / 10)
    assert_allclose(exact.m, weights @ m / weights.sum())
    arguments = [0.5, 2], 1, [0, 0.1]
    large, limit = classic.curie_weiss(*arguments, d=10**5), classic.curie_weiss(*arguments)
    assert_allclose(large.free_entropy, limit.free_entropy, atol=1e-5)


def test_glauber_samples_the_exact_finite_magnet():
    arguments = [0, 0.7, 1.6], 1, [0, -0.15]
    runs = classic.simulate_curie_weiss(*arguments, d=30, seeds=16, sweeps=400)
    assert_agree(classic.curie_weiss(*arguments, d=30), runs, ["m", "energy"])


def test_glauber_relaxes_as_the_mean_field_flow():
    runs = classic.simulate_curie_weiss(1.5, d=4000, seeds=16, sweeps=6, start=0.2, history=True)
    flow = solve_ivp(lambda _, m: np.tanh(1.5 * m) - m, (0, 6), [0.2], t_eval=range(7), rtol=1e-8)
    assert (abs(runs.m - flow.y[0]) < 4 * runs.m_stderr + 1e-9).all()


def test_hopfield_reference_values():
    capacity = classic.hopfield_capacity()
    assert capacity == pytest.approx(0.137905566495, rel=1e-9)
    assert classic.hopfield(capacity, 0).m == pytest.approx(0.967417115685, rel=1e-7)
    assert classic.hopfield(capacity * 1.0001, 0).phase == "spin glass"
    critical = float(classic.hopfield_mixture(0.3).critical_temperature)
    assert critical == pytest.approx(0.459794239878, rel=1e-9)
    assert classic.hopfield_mixture(critical).m == pytest.approx(0.431971155512, rel=1e-9)


def test_hopfield_limits():
    assert classic.hopfield(0, 0.6).m == pytest.approx(float(classic.curie_weiss(1 / 0.6).m))
    # Amit, Gutfreund and Sompolinsky's lines: T = 1 − 1.95√α, T = 1 + √α, and α = 0.051 at T = 0.
    assert 1e-4 / np.sqrt(classic.hopfield_capacity(1 - 1e-4)) == pytest.approx(1.95, abs=0.01)
    assert list(classic.hopfield(0.09, [1.299, 1.301]).phase) == ["spin glass", "paramagnet"]
    assert list(classic.hopfield([0.05, 0.053], 0).metastable) == [False, True]
    assert classic.hopfield_capacity(1.2) == 0
    assert_allclose(classic.hopfield_mixture([0, 1.5]).m, [0.5, 0])
    assert not classic.hopfield_mixture(0.01, patterns=2).stable


@given(st.floats(1e-3, 0.5), st.floats(0.05, 2))
def test_hopfield_solves_its_equations_under_another_quadrature(alpha, temperature):
    state = classic.hopfield(alpha, temperature)
    m, q = float(state.m), float(state.q)
    noise = np.sqrt(alpha * q) / (1 - (1 - q) / temperature)

    def moment(power):
        def integrand(z):
            return np.tanh((m + noise * z) / temperature) ** power * np.exp(-z * z / 2)

        return quad(integrand, -10, 10, epsabs=1e-11, limit=200)[0] * norm.pdf(0)

    assert_allclose([moment(1), moment(2)], [m, q], atol=1e-7)


@pytest.mark.parametrize(("alpha", "temperature"), [(0.08, 0.3), (0.2, 0.6), (0.05, 1.6)])
def test_hopfield_energy_is_the_slope_of_its_free_energy(alpha, temperature):
    betas = 1 / temperature + np.array([-1e-4, 0, 1e-4])
    states = classic.hopfield(alpha, 1 / betas)
    assert_allclose(np.gradient(betas * states.free_energy, betas)[1], states.energy[1], atol=1e-7)


def test_hopfield_agrees_with_a_real_network():
    theory = classic.hopfield(0.04, [0.3, 0.45, 1.6])
    runs = classic.simulate_hopfield(0.04, [0.3, 0.45, 1.6], d=1500, seeds=12, sweeps=40)
    assert_agree(theory, runs, ["m", "q", "energy"])
    cold = classic.simulate_hopfield([0.1, 0.2], 0, d=1500, seeds=3, sweeps=40)
    assert cold.m[0] > 0.98
    assert cold.m[1] < 0.6


def test_a_real_mixture_survives_only_below_its_temperature():
    runs = classic.simulate_hopfield(0, [0.3, 0.6], d=20_000, seeds=3, mixture=3)
    # The least of three overlaps lies below their mean by about 1/√d.
    assert_allclose(runs.m[0], classic.hopfield_mixture(0.3).m, atol=3 / np.sqrt(20_000))
    assert abs(runs.m[1]) < 0.05


def test_recall_from_a_corrupted_cue():
    patterns = np.random.default_rng(0).choice([-1, 1], (8, 200))
    cue = patterns[5] * np.where(np.arange(200) < 50, -1, 1)
    recalled = classic.hopfield_recall(patterns, cue)
    assert (recalled.state == patterns[5]).all()
    assert recalled.nearest == 5
    assert recalled.fixed_point
    assert (np.diff(recalled.energy) <= 0).all()
    couplings = patterns.T @ patterns / 200 - np.eye(200) * 8 / 200
    assert_allclose(recalled.energy[0], -cue @ couplings @ cue / 400)


@pytest.mark.parametrize("seed", range(5))
def test_annealing_finds_the_ground_state_of_twenty_spins(seed):
    noise = np.random.default_rng(seed).standard_normal((20, 20))
    couplings = (noise + noise.T) / np.sqrt(40)
    half = configurations(10)
    left, right = (np.sum(half @ couplings[k, k] * half, axis=1) for k in np.s_[:10, 10:])
    energies = -(left[:, None] + right) / 2 - half @ couplings[:10, 10:] @ half.T
    result = classic.anneal(couplings, np.geomspace(2, 0.05, 300))
    assert_allclose(result.energy, energies.min())
    assert_allclose(-result.state.values @ couplings @ result.state.values / 2, energies.min())


def test_a_constant_schedule_samples_the_gibbs_measure():
    noise = np.random.default_rng(0).standard_normal((8, 8))
    couplings, spins = noise + noise.T, configurations(8)
    energies = -np.sum(spins @ couplings * spins, axis=1) / 2
    trace = classic.anneal(couplings, 4.0, sweeps=2100).mean_energy.values[100:]
    blocks = trace.reshape(20, -1).mean(axis=1)
    exact = np.average(energies, weights=np.exp(-energies / 4))
    assert abs(blocks.mean() - exact) < 4 * blocks.std(ddof=1) / np.sqrt(20)
    with compilations() as seen:
        cooled = classic.anneal(2 * couplings, lambda sweep: 3.0 if sweep < 5 else 0.0, sweeps=9)
    assert list(cooled.temperature) == [3] * 5 + [0] * 4
    assert len(seen) <= 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: classic.hopfield_recall([[1, 0, 1]], [1, 1, 1]), r"got 0 at \[0, 1\]"),
        (lambda: classic.hopfield_recall([[1, -1]], [1, 0.5]), "cue must hold only spins"),
        (lambda: classic.hopfield_recall([[1, -1]], [1, 1, 1]), "cue must have the 2 spins"),
        (lambda: classic.anneal([[0, 1], [2, 0]], [1.0]), "symmetric"),
        (lambda: classic.anneal([[0, 1, 2]], [1.0]), "square"),
        (lambda: classic.anneal(np.eye(2), [1, -1]), "temperature .* at least 0"),
        (lambda: classic.anneal(np.eye(2), lambda k: 1 - k), "temperature .* at least 0"),
        (lambda: classic.anneal(np.eye(2), [1, 1], sweeps=3), "lists 2 sweeps"),
        (lambda: classic.hopfield(0.1, -1), "temperature must be at least 0"),
        (lambda: classic.hopfield_capacity(-1), "temperature must be at least 0"),
        (lambda: classic.curie_weiss(-1), "beta must be at least 0"),
        (lambda: classic.simulate_hopfield(0.1, 0, d=10**8, seeds=1), "memory"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_phase_diagram_survives_a_file(tmp_path):
    diagram = classic.hopfield([0.02, 0.2], [0.1, 2.0])
    qn.save(diagram, tmp_path / "diagram.nc")
    assert qn.load(tmp_path / "diagram.nc").identical(diagram)
