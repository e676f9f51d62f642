"""The `quenched` command. Heavy imports wait until a command needs them, so --help is instant."""

import sys
import warnings
from pathlib import Path

from cyclopts import App

from quenched.support.errors import QuenchedError

app = App(name="quenched", help="Exact high-dimensional theory of learning, beside a simulation.")


@app.command
def run(experiment: str, /, *, out: Path | None = None) -> None:
    """Run an experiment and print its table.

    Parameters
    ----------
    experiment
        A TOML file, or the name of a bundled example.
    out
        A folder for theory.nc and .csv, simulation.nc and .csv, and figure.png.
    """
    from quenched.experiments import catalogue, files, outputs

    calls = files.read(catalogue.locate(experiment))
    if out is not None:
        outputs.check_folder(out)
    # The simulation goes first, because its checks cover the theory's arguments and its own size.
    results = {name: calls[name]() for name in sorted(calls)}
    results = {name: results[name] for name in calls}
    print(outputs.table(results))
    if out is not None:
        print(f"\nWrote {', '.join(outputs.write(results, out))} to {out}")


@app.command
def examples(name: str | None = None, /) -> None:
    """List the bundled experiments, or print one to start your own from.

    Parameters
    ----------
    name
        The example to print.
    """
    from quenched.experiments import catalogue

    if name is not None:
        print(catalogue.locate(name).read_text("utf-8"), end="")
        return
    for example, summary in catalogue.examples().items():
        print(f"{example:<12}{summary}")


def main(arguments: list[str] | None = None) -> None:
    """Run a command. A mistake of the user's ends in one message, not a traceback."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda text, *_, **__: print("warning:", text, file=sys.stderr)
            app(arguments, result_action="return_value")
    except (QuenchedError, ValueError, TypeError, OSError) as error:
        print("error:", error, file=sys.stderr)
        sys.exit(1)
