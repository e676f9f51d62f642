"""The reference is built from the docstrings, so each must be whole, and its example true."""

import doctest
import inspect
import re

import matplotlib.pyplot as plt
import pytest
from test_interface import public

import quenched as qn

PUBLIC = dict(public())
ERRORS = [
    name for name, item in PUBLIC.items() if isinstance(item, type) and issubclass(item, Exception)
]
each_callable = pytest.mark.parametrize("name", [name for name in PUBLIC if name not in ERRORS])


def section(item, title):
    """The unindented lines of one NumPy-style section."""
    parts = re.split(r"^(\w+)\n-+\n", inspect.cleandoc(item.__doc__), flags=re.M)
    body = dict(zip(parts[1::2], parts[2::2], strict=True)).get(title, "")
    return re.findall(r"^\S.*", body, flags=re.M)


@pytest.mark.parametrize("name", ERRORS)
def test_an_error_says_what_it_means(name):
    assert PUBLIC[name].__doc__


@each_callable
def test_a_docstring_has_every_argument_and_the_result(name):
    item = PUBLIC[name]
    named = re.findall(r"\w+", " ".join(section(item, "Parameters")))
    assert sorted(named) == sorted(inspect.signature(item).parameters)
    returns_nothing = inspect.signature(item).return_annotation is None
    assert isinstance(item, type) or returns_nothing or section(item, "Returns")


@each_callable
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {"qn": qn}, name, None, 0)
    report = []
    outcome = doctest.DocTestRunner(verbose=False).run(example, out=report.append)
    plt.close("all")
    assert outcome.attempted
    assert not outcome.failed, "".join(report)
