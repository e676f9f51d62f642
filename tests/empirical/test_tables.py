import gzip
import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import quenched as qn
from quenched import cli
from quenched.empirical import formats
from quenched.empirical.tables import read_table

rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "größe": rng.normal(170, 9, 60).round(2),
        "income": rng.normal(3000, 900, 60).round(1),
        "visits": rng.integers(0, 9, 60),
        "town": rng.choice(["Köln", "Besançon", "Port, north"], 60),
    }
)
FRAME["has bought"] = np.where(FRAME["größe"] + rng.normal(0, 5, 60) > 170, "yes", "no")
CLEAN = FRAME.to_csv(index=False)
GERMAN = FRAME.to_csv(index=False, sep=";", decimal=",")
GROUPED = FRAME.assign(income=[f"{value:,}" for value in FRAME.income])
SAVED = {
    "clean.csv": CLEAN.encode(),
    "tabs.tsv": FRAME.to_csv(index=False, sep="\t").encode(),
    "zipped.csv.gz": gzip.compress(CLEAN.encode()),
    "decimal commas.csv": GERMAN.encode(),
    "quoted decimal commas.csv": FRAME.to_csv(index=False, decimal=",").encode(),
    "thousands.csv": GROUPED.to_csv(index=False).encode(),
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "utf-16.txt": GERMAN.replace("\n", "\r\n").encode("utf-16"),
    "windows.csv": GERMAN.replace("\n", "\r\n").encode("cp1252"),
    "titles.csv": f"sep=;\nSurvey, spring;;;;\nTarget;has bought\n;;;;\n\n{GERMAN}".encode(),
    "empty rows.csv": (CLEAN.replace("\n", "\n\n,,,,\n", 5) + " \n\n").encode(),
    "headers.csv": CLEAN.replace("has bought", " HAS  Bought ").encode(),
    "index.csv": FRAME.to_csv().encode(),
    "row names.tsv": FRAME.to_csv(sep="\t", index_label=False).encode(),
    "trailing.csv": CLEAN.replace("\n", ",\n").encode(),
    "padded.csv": GERMAN.replace(";", " ; ").encode(),
    "sorted.csv": FRAME.sort_values("has bought").to_csv(index=False).encode(),
    "constant.csv": FRAME.assign(year=2024, site="A").to_csv(index=False).encode(),
}


def command(path, *options, target="has bought"):
    cli.main(["forecast", str(path), "--target", target, "--n", "30,120", *map(str, options)])


def assert_clean(path):
    table = read_table(path, "has bought")
    expected = qn.forecast(FRAME.iloc[:, :-1], FRAME["has bought"], [30, 120], 1)
    xr.testing.assert_allclose(qn.forecast(table.inputs, table.target, [30, 120], 1), expected)


@pytest.mark.parametrize("name", SAVED)
def test_text_as_people_save_it(tmp_path, name):
    (tmp_path / name).write_bytes(SAVED[name])
    assert_clean(tmp_path / name)


def test_binary_formats(tmp_path):
    FRAME.set_axis(rng.permutation(60)).to_parquet(tmp_path / "a.parquet")
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"about": ["A survey"]}).to_excel(book, sheet_name="notes")
        GROUPED.to_excel(book, sheet_name="data", startrow=2, startcol=1)
    texts = {name: FRAME[name].to_numpy(str) for name in ("town", "has bought")}
    np.savez(tmp_path / "a.npz", X=FRAME.iloc[:, :3].to_numpy(), **texts)
    for name in ("a.parquet", "a.xlsx", "a.npz"):
        assert_clean(tmp_path / name)


def test_a_workbook_keeps_its_numbers_beside_text_with_decimal_commas(tmp_path):
    cells = {"a": [1.234, 2.5], "b": ["1,5", "1.000"], "day": ["15.01.2024"] * 2, "y": [0, 1]}
    pd.DataFrame(cells).to_excel(tmp_path / "a.xlsx", index=False)
    found = read_table(tmp_path / "a.xlsx", "y").inputs.to_dict("list")
    assert found == {"a": [1.234, 2.5], "b": [1.5, 1000], "day": cells["day"]}


def test_the_command_reports_and_writes(tmp_path, capsys):
    (tmp_path / "a.csv").write_bytes(SAVED["titles.csv"])
    command(tmp_path / "a.csv", "--ridge", 1, "--target-error", 0.001, "--out", tmp_path / "c.csv")
    printed = capsys.readouterr().out
    for words in ["3 title row", "town: 3 categories", "2 classes (no, yes)", "out of reach"]:
        assert words in printed
    expected = qn.forecast(FRAME.iloc[:, :-1], FRAME["has bought"], [30, 120], 1)
    written = pd.read_csv(tmp_path / "c.csv")
    np.testing.assert_allclose(written.test_error, expected.test_error)
    np.testing.assert_allclose(written["class_error[yes]"], expected.class_error[:, 1])
    assert (tmp_path / "c.png").read_bytes().startswith(b"\x89PNG")


def test_labels_never_become_formulas(tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN.replace("yes", "=1+1").replace(",no\n", ",@x\n"))
    command(tmp_path / "a.csv", "--out", tmp_path / "c.csv")
    cells = pd.read_csv(tmp_path / "c.csv", header=None, dtype=str).fillna("").to_numpy(str)
    assert "class_error[=1+1]" in cells
    assert not any(cell.startswith(("=", "@", "+")) for cell in cells.flat)


def with_cell(column, text):
    frame = FRAME.astype(str)
    frame.loc[5, column] = text
    return "A title\n\n" + frame.to_csv(index=False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (with_cell("income", ""), "Row 9, column 'income': the value is missing"),
        (with_cell("has bought", ""), "Row 9, column 'has bought': the value is missing"),
        (with_cell("town", "N/A"), "Row 9, column 'town': 'N/A' is a missing value"),
        (with_cell("income", "#DIV/0!"), "Row 9, column 'income': '#DIV/0!' is a missing value"),
        (with_cell("income", "inf"), "Row 9, column 'income': 'inf' is not finite"),
        (with_cell("income", "12,5"), "Row 9, column 'income': '12,5' is not a number"),
        (with_cell("visits", "many"), "Row 9, column 'visits': 'many' is not a number"),
        (with_cell("has bought", "YES"), "only in letter case"),
        (with_cell("visits", "1#2").replace("#", ","), "Row 9, column 6.*contains the delimiter"),
        (GERMAN.replace(str(FRAME.income[5]).replace(".", ","), "1.5"), "Row 7, column 'income'"),
        ("a;has bought\n" + "1.234;yes\n2.500;no\n" * 5, "Row 2, column 'a'.*--decimal"),
        ("a,has bought\n" + "5%,yes\n7%,no\n" * 5, "Row 2, column 'a': '5%' is not a number"),
        (CLEAN.replace("income", "visits"), "Columns 2 and 3 are both named 'visits'"),
        (CLEAN.replace("has bought", "has_baught"), "Did you mean 'has_baught'"),
        (CLEAN + "1,2,3,Total,yes\n", "Row 62, column 'town': 'Total' marks a summary"),
        (CLEAN.splitlines()[0], "no rows"),
        ("", "no rows"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_doubtful_file_is_refused_with_its_place_and_cause(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text, "utf-8")
    with pytest.raises(ValueError, match=message):
        read_table(tmp_path / "a.csv", "has bought")


def test_options_settle_what_is_doubtful(tmp_path):
    (tmp_path / "a.csv").write_text("a;zone;y;note\n1.234;NA;1;\n2.500;EU;0;x\n")
    for decimal, expected in [(".", [1.234, 2.5]), (",", [1234, 2500])]:
        table = read_table(tmp_path / "a.csv", "Y", ["note"], ["zone"], decimal)
        assert table.inputs.to_dict("list") == {"a": expected, "zone": ["NA", "EU"]}


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_pickles_are_never_loaded(tmp_path):
    trap = Trap(tmp_path / "sprung")
    np.savez(tmp_path / "a.npz", y=np.array([trap], object))
    for name in ("a.pkl", "b.npz", "a.csv"):
        (tmp_path / name).write_bytes(pickle.dumps(trap))
    for name in ("a.npz", "a.pkl", "b.npz", "a.csv"):
        with pytest.raises(SystemExit):
            command(tmp_path / name, target="y")
    assert not trap.path.exists()


def test_size_limits_count_what_is_unpacked(tmp_path, monkeypatch):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(formats.MAX_BYTES + 1)
    with pytest.raises(qn.UnsupportedError, match="1,024 MiB, the limit"):
        read_table(tmp_path / "huge.csv", "y")
    monkeypatch.setattr(formats, "MAX_BYTES", 2**20)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"1,2\n" * 2**19))
    np.savez_compressed(tmp_path / "a.npz", y=np.zeros(2**18))
    for name in ("a.csv.gz", "a.npz"):
        with pytest.raises(qn.UnsupportedError, match="the limit"):
            read_table(tmp_path / name, "y")


def test_the_data_is_never_overwritten(tmp_path, capsys):
    (tmp_path / "a.csv").write_text(CLEAN, "utf-8")
    with pytest.raises(SystemExit):
        command(tmp_path / "a.csv", "--out", tmp_path / "a.csv")
    assert "overwrite" in capsys.readouterr().err
    assert (tmp_path / "a.csv").read_text("utf-8") == CLEAN
