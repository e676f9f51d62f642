import subprocess
import sys

import pytest

import quenched as qn
from quenched import cli
from quenched.experiments import catalogue, files, outputs

SMALL = """
question = "training"
alpha = 2.0
steps = 10
problem = { loss = "logistic", data = { kind = "TwoClusters", variance = 0.5 } }
optimizer = { kind = "SGD", learning_rate = 0.2, batch_fraction = 0.3 }
simulate = { d = 100, seeds = 4 }
"""


def run(tmp_path, text):
    (tmp_path / "experiment.toml").write_text(text)
    cli.main(["run", str(tmp_path / "experiment.toml"), "--out", str(tmp_path / "out")])


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_sgd_example_writes_its_table_files_and_figure(tmp_path, capsys):
    cli.main(["run", "sgd", "--out", str(tmp_path)])
    assert "test_error" in capsys.readouterr().out
    names = {"theory.nc", "theory.csv", "simulation.nc", "simulation.csv", "figure.png"}
    assert set(contents(tmp_path)) == names
    assert float(qn.load(tmp_path / "theory.csv").m[-1]) == pytest.approx(1.855823, abs=5e-3)


@pytest.mark.parametrize("name", catalogue.examples())
def test_every_example_is_listed_and_well_formed(name, capsys):
    cli.main(["examples"])
    assert name in capsys.readouterr().out
    assert "theory" in files.read(catalogue.locate(name))


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("steps", "stpes", "Did you mean 'steps'"),
        ("simulate", "simulation", "Did you mean 'simulate'"),
        ("question", "qestion", "'question' is missing"),
        ("learning_rate", "learning_rat", "optimizer.learning_rat'. Did you mean 'learning_rate'"),
        ("seeds", "seds", "simulate.seds"),
        ('"logistic"', '"os.system"', "Unknown problem.loss"),
        ('"TwoClusters"', '"twoclusters"', "Did you mean 'TwoClusters'"),
        ("0.3", "32", "divide a batch size by n"),
        ("alpha = 2.0", "", "'alpha' is missing"),
        ("alpha = 2.0", "alpha = 2,0", "line 3"),
        ("alpha = 2.0", 'alpha = "2"', "alpha must be numeric"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(tmp_path, capsys, right, wrong, message):
    with pytest.raises(SystemExit, match="1"):
        run(tmp_path, SMALL.replace(right, wrong))
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_failed_run_leaves_earlier_output_whole(tmp_path, monkeypatch):
    run(tmp_path, SMALL)
    before = contents(tmp_path / "out")

    def full_disk(*results):
        raise OSError("No space left on device")

    monkeypatch.setattr(outputs, "plot", full_disk)
    with pytest.raises(SystemExit):
        run(tmp_path, SMALL.replace("2.0", "3.0"))
    assert contents(tmp_path / "out") == before


def test_grids():
    assert files.grid(0.1, 0.5, 5) == [0.1, 0.2, 0.3, 0.4, 0.5]
    assert files.grid(0.01, 1, 3, log=True) == [0.01, 0.1, 1]


def test_values_are_printed_to_the_digits_of_their_error():
    assert outputs.with_stderr(0.213456, 0.0041) == "0.213 ± 0.004"
    assert outputs.with_stderr(0.213456, 0.0012) == "0.2135 ± 0.0012"


def test_the_command_line_starts_without_heavy_imports():
    code = "import sys, quenched.cli; assert not {'jax', 'numpy', 'xarray'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
