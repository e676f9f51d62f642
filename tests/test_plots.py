"""Figures: what is drawn, what it is called, and that legends hide nothing."""

import pathlib

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from matplotlib.collections import QuadMesh
from matplotlib.path import Path

import quenched as qn
from quenched.results.dataset import with_record

FIXTURES = pathlib.Path(__file__).parent / "fixtures" / "release-1"
DATA = qn.data.Teacher(qn.links.sign)
LOSSES = [qn.losses.square, qn.losses.logistic, qn.losses.hinge, qn.losses.huber(1.0)]
ALPHA = np.linspace(0.5, 6, 12)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def result(method, question, variables, coords, arguments, **details):
    return with_record(xr.Dataset(variables, coords), method, question, arguments, **details)


def erm(method, problem, alpha, level, **found):
    variables = {"test_error": level / (1 + alpha), "m": level * alpha, **found}
    arguments = {"problem": problem, "alpha": alpha} | ({"d": 200} if method == "simulate" else {})
    variables = {name: ("alpha", values) for name, values in variables.items()}
    return result(method, "erm", variables, {"alpha": alpha}, arguments, tuned=list(found))


def nine():
    tuned, runs = [], []
    for k, loss in enumerate(LOSSES, 1):
        tuned.append(erm("theory", qn.Problem(DATA, loss, ridge=1.0), ALPHA, k, ridge=k / ALPHA))
        runs.append(erm("simulate", qn.Problem(DATA, loss, ridge=k / ALPHA[::3]), ALPHA[::3], k))
    variables = dict.fromkeys(("test_error", "m"), ("alpha", 0.5 / ALPHA))
    return [*tuned, result("theory", "bayes", variables, {"alpha": ALPHA}, {"data": DATA}), *runs]


def phases():
    def verb(alpha, ridge):
        if alpha * ridge < 0.1:
            raise qn.NoMinimiserError("separable")
        return {"test_error": ridge / alpha}

    with pytest.warns(qn.QuenchedWarning):
        return [qn.sweep(verb, {"alpha": ALPHA, "ridge": np.geomspace(0.01, 10, 9)})]


def two_layers(units=2):
    time, rng = np.linspace(0, 1, 30), np.random.default_rng(0)
    m = rng.uniform(-1, 1, (30, units, units))
    variables = {"m": (("alpha", "unit", "direction"), m), "test_error": ("alpha", 1 - time)}
    return [result(m, "online", variables, {"alpha": time}, {}) for m in ("theory", "simulate")]


def texts(axes):
    legends = filter(None, (panel.get_legend() for panel in np.ravel(axes)))
    return [text.get_text() for legend in legends for text in legend.texts]


def assert_legends_are_clear(figure):
    figure.canvas.draw()
    boxes = [a.get_legend().get_window_extent() for a in figure.axes if a.get_legend()]
    assert boxes
    for box in boxes:
        assert figure.bbox.contains(*box.min)
        assert figure.bbox.contains(*box.max)
        for panel in figure.axes:
            assert panel.bbox.width > 10
            labels = filter(None, (axis.get_tightbbox() for axis in (panel.xaxis, panel.yaxis)))
            assert not any(map(box.overlaps, labels))
            if any(isinstance(item, QuadMesh) for item in panel.collections):
                assert not box.padded(-1).overlaps(panel.bbox)
                continue
            paths = [(a, a.get_path()) for a in panel.lines]
            paths += [(a, path) for a in panel.collections for path in a.get_paths()]
            for artist, path in paths:
                points = Path(artist.get_transform().transform(path.vertices))
                dotted = artist in panel.lines and artist.get_linestyle() == "None"
                assert not box.count_contains(points.interpolated(1 if dotted else 50).vertices)


FIGURES = [nine, phases, two_layers, lambda: [qn.load(FIXTURES / "forecast.csv")]]


@pytest.mark.parametrize("results", FIGURES, ids=["nine", "phases", "two layers", "forecast"])
@pytest.mark.parametrize("layout", ["ours", "theirs"])
def test_no_legend_hides_data_or_leaves_the_figure(results, layout):
    ax = None if layout == "ours" else plt.subplots(figsize=(5, 3.5))[1]
    assert_legends_are_clear(np.ravel(qn.plot(*results(), ax=ax))[0].figure)


@pytest.mark.parametrize("labels", [None, ["a", "b", "c", "d", "best", "", "", "", ""]])
def test_each_simulation_has_the_colour_of_its_tuned_theory(labels):
    ax = qn.plot(*nine(), quantities="test_error", labels=labels)
    colours = [line.get_color() for line in ax.lines]
    assert colours[5:] == colours[:4]
    assert len(set(colours)) == 5
    losses = [f"{name}, tuned ridge" for name in ("square", "logistic", "hinge", "huber")]
    expected = labels[:5] if labels else [*losses, "Bayes"]
    assert texts(ax) == [*expected, "theory", "simulation, $d$ = 200"]


def test_a_tuned_curve_is_named_by_what_was_found_and_not_by_its_start():
    data = qn.data.Teacher(qn.links.linear, noise=qn.noise.Gaussian(0.25))
    start = qn.Problem(data, qn.losses.square, ridge=1.0)
    alpha = np.array([1.0, 2])
    best = erm("simulate", qn.Problem(data, qn.losses.square, ridge=0.25), alpha, 1)
    ax = qn.plot(qn.tune(start, "ridge", alpha), best, erm("simulate", start, alpha, 1))[0]
    assert [line.get_color() == ax.lines[0].get_color() for line in ax.lines] == [True, True, False]
    assert texts(ax.figure.axes)[:2] == ["ridge 0.25 (tuned)", "ridge 1"]


def test_a_tuned_schedule_is_named_as_such():
    curve = {"test_mse": ("step", [1.0, 0.5]), "learning_rate": ("step", [0.3, 0.1])}
    runs = [
        result("theory", "least_squares", curve, {"step": [0, 1]}, {"learning_rate": rate})
        for rate in (0.1, "tuned")
    ]
    assert texts(qn.plot(*runs)) == ["learning rate 0.1", "tuned learning rate"]


def test_functions_of_one_name_are_told_apart():
    losses = [lambda output, label: (output - label) ** 2, lambda output, label: output * label]
    ax = qn.plot(*(erm("theory", qn.Problem(DATA, loss), ALPHA, 1) for loss in losses))[0]
    assert ax.lines[0].get_color() != ax.lines[1].get_color()


def test_a_sweep_over_two_parameters_is_a_heat_map_with_its_failures_marked():
    (sweep,) = phases()
    ax = qn.plot(sweep)
    np.testing.assert_equal(ax.collections[0].get_array().filled(np.nan), sweep.test_error.T.values)
    assert (ax.get_xscale(), ax.get_yscale()) == ("linear", "log")
    failed = {(a, r) for a in ALPHA for r in sweep.ridge.values if a * r < 0.1}
    assert set(map(tuple, ax.lines[0].get_xydata())) == failed
    assert texts(ax) == ["no minimiser"]


def test_a_sweep_of_curves_is_mapped_at_their_end():
    def verb(a, b):
        return xr.Dataset({"m": ("step", [0.0, a * b])}, {"step": [0, 7]})

    ax = qn.plot(qn.sweep(verb, {"a": [1, 2, 3], "b": [1, 2, 4]}))
    np.testing.assert_equal(ax.collections[0].get_array().data, np.outer([1, 2, 4], [1, 2, 3]))
    assert ax.get_title() == "step 7"


def test_many_lines_never_repeat_a_colour():
    curves = xr.Dataset({"m": (("rate", "step"), np.arange(60.0).reshape(20, 3))})
    assert len({line.get_color() for line in qn.plot(curves).lines}) == 20
    assert texts(qn.plot(*two_layers(6))) == ["theory", "simulation"]


@pytest.mark.parametrize("text", ["$x^$", "$5 and $6", "_hidden", r"a\$b$"])
def test_users_text_stays_text(text):
    by_class = xr.Dataset({text: (("n", "label"), np.eye(2))}, {"n": [1, 2], "label": [text, "b"]})
    swept = qn.sweep(lambda name, x=1: 1.0 * x, {"name": [text, "b"]})
    plane = qn.sweep(lambda name, x: 1.0 * x, {"name": [text, "b"], "x": [1, 2]})
    for values in (by_class, swept, plane):
        figure = qn.plot(values).figure
        figure.canvas.draw()
        drawn = [item for item in figure.findobj(plt.Text) if text in item.get_text()]
        assert drawn
        assert "$" not in text or not any(item.get_parse_math() for item in drawn)
    qn.plot(by_class, labels=[r"$\lambda$"]).figure.canvas.draw()


def test_an_axis_can_be_given_a_mathematical_title_afterwards():
    assert qn.plot(*nine()[:1], quantities="test_error").set_ylabel("$x$").get_parse_math()


def test_a_label_is_mathematics_only_if_it_is_valid():
    ax = qn.plot(*nine()[:2], quantities="m", labels=["$x^$", "$x^2$"])
    ax.figure.canvas.draw()
    found = [(text.get_text(), text.get_parse_math()) for text in ax.get_legend().texts]
    assert found == [("$x^$", False), ("$x^2$", True)]


def test_one_decade_on_the_users_own_axes_has_few_plain_labels():
    curve = erm("theory", qn.Problem(DATA, LOSSES[0]), np.geomspace(0.15, 1.6, 8), 1)
    ax = qn.plot(curve, quantities="test_error", ax=plt.subplots(figsize=(3, 2))[1])
    ax.figure.canvas.draw()
    low, high = ax.get_xlim()
    shown = [t for t in ax.get_xticklabels(which="both") if low < t.get_position()[0] < high]
    assert [t.get_text() for t in shown if t.get_text()] == ["0.2", "0.5", "1"]


def test_a_scaling_law_gets_logarithmic_axes():
    step = np.r_[0, 10 ** np.arange(10)]
    errors = {"test_mse": ("step", (1.0 + step) ** -0.5), "train_error": ("step", 0.9**step)}
    runs = [result("theory", "least_squares", errors, {"step": step}, {"n": n}) for n in (8, 64)]
    test, train = qn.plot(*runs)
    assert {test.get_xscale(), test.get_yscale(), train.get_yscale()} == {"log"}
    assert train.get_ylim()[0] > 1e-15
    assert texts([test, train]) == ["n 8", "n 64"]


def test_a_few_values_of_alpha_are_lines_along_a_longer_dimension():
    q = np.linspace(0, 1, 20)
    potential = xr.Dataset({"free_entropy": (("alpha", "q"), [q, -q])}, {"alpha": [1, 2], "q": q})
    ax = qn.plot(potential)
    assert texts(ax) == ["alpha 1", "alpha 2"]
    np.testing.assert_equal(ax.lines[1].get_xydata(), np.c_[q, -q])


def test_a_forecast_shows_its_interval_its_pilot_and_its_doubts():
    forecast = qn.load(FIXTURES / "forecast.csv")
    forecast["status"] = "n", ["ok", "far"]
    assert texts(qn.plot(forecast)) == ["90% interval", "see status", "rows in the pilot"]


def test_citations_of_several_results_name_each_paper_once():
    erm, training = (qn.load(FIXTURES / name) for name in ("erm.csv", "training.csv"))
    assert qn.citations(erm, training, erm) == qn.citations(erm) + qn.citations(training)


def test_a_long_result_prints_its_test_error():
    training = qn.load(FIXTURES / "training.csv")
    recorded = with_record(training.copy(), "theory", "training", {})
    assert "\n    test_error " in repr(recorded)
    xr.testing.assert_equal(recorded, training)


def fluctuations(method="theory", **coords):
    """A state in equilibrium at a temperature of 0.25, with a response that starts slowly."""
    response = np.array([0, 1e-4, 0.01, 0.4, 0.8])
    variables = {"decorrelation": ("lag", response / 4), "temperature": 0.25}
    variables["decorrelation_stderr"] = "lag", np.full(5, 0.02)
    coords |= {"lag": np.arange(5.0), "integrated_response": ("lag", response)}
    arguments = {"d": 100} if method == "simulate" else {}
    return result(method, "effective_temperature", variables, coords, arguments)


def test_the_fluctuation_plot_starts_at_one_and_has_the_slope_minus_one_over_t():
    ax = qn.plot(fluctuations(waiting_norm2=2.0), fluctuations("simulate", waiting_norm2=2.0))
    x, y = ax.lines[0].get_data()
    assert (x[0], x[-1]) == pytest.approx((1, 0.9))
    assert y == pytest.approx((1 - x) / 0.25)
    assert (ax.get_xscale(), ax.get_yscale()) == ("linear", "linear")
    assert ax.get_xlabel().startswith("correlation")
    assert ax.get_ylabel().startswith("response")
    bar = ax.containers[0].lines[2][0].get_segments()[0]
    assert bar == pytest.approx(np.array([[0.99, 0], [1.01, 0]]))


@pytest.mark.parametrize("coords", [{}, {"waiting_norm2": 0.0}])
def test_without_a_norm_to_scale_by_the_response_is_drawn_against_the_decorrelation(coords):
    ax = qn.plot(fluctuations(waiting_norm2=2.0), fluctuations(**coords))
    for line in ax.lines:
        assert line.get_ydata() == pytest.approx(4 * line.get_xdata())
    assert ax.get_xlabel().startswith("decorrelation")
    assert ax.get_xscale() == "linear"


def test_the_decorrelation_can_still_be_asked_for_by_name():
    ax = qn.plot(fluctuations(waiting_norm2=2.0), quantities="decorrelation")
    assert ax.lines[0].get_xydata()[-1] == pytest.approx([0.8, 0.2])


def test_slices_of_one_simulation_take_the_colours_of_the_slices_of_its_theory():
    problem = qn.Problem(DATA, qn.losses.square)
    slices = [erm(method, problem, ALPHA, k) for k in (1, 2) for method in ("theory", "simulate")]
    ax = qn.plot(*slices, quantities="m", labels=["first", "", "second", ""])
    first, its_points, second, their_points = (line.get_color() for line in ax.lines)
    assert first == its_points != second == their_points
