"""Exports, read back by other libraries and by our own readers."""

import csv
from dataclasses import replace
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import standoff
from standoff import StandoffError
from standoff._cli import main
from standoff._io import export, table_writers
from standoff._io.texts import read_texts

READERS = {
    "rows.csv": lambda path: pd.read_csv(path, engine="pyarrow"),
    "rows.tsv": lambda path: pd.read_csv(path, sep="\t", engine="pyarrow"),
    "rows.XLSX": lambda path: pd.read_excel(path, engine="calamine"),
    "rows.parquet": pd.read_parquet,
}
every_format = pytest.mark.parametrize("name", READERS)
HOSTILE = ["=1+1", "+cmd|x", "-a", "@SUM(1)", " =1", "{=A1}", "<r><t>x</t></r>", "<b>&amp;", "a\rb"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def exported(result, name):
    standoff.save(result, name)
    return READERS[name](name)


@pytest.fixture(scope="module")
def linear(blobs):
    model = LogisticRegression().fit(*blobs[:2])
    return model, standoff.measure(model, blobs[2])


@every_format
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_witnesses_come_back_bit_for_bit_and_none_is_blank(name, dtype, linear, blobs):
    model, X = linear[0], blobs[2].astype(dtype)
    X[3, 0] = np.nan
    result = standoff.measure(model, X, np.arange(10) % 3)
    table, found = exported(result, name), np.arange(10) != 3
    assert list(table) == ["row", "true_label", *result.to_frame(), "x0", "x1", "x2", "x3"]
    witness = table.iloc[:, -4:].to_numpy(float)
    assert_array_equal(witness[found], result.witness[found])
    assert (model.predict(witness[found]) == table["witness_label"][found]).all()
    assert table.loc[3, ["witness_label", "x0", "x1", "x2", "x3"]].isna().all()
    assert_array_equal(table[["lower", "upper"]].astype(float).T, [result.lower, result.upper])
    assert table["exact"].tolist() == result.exact.tolist()


@every_format
def test_the_data_keep_their_column_names_and_index(name):
    X = pd.DataFrame(
        {"lower": [0.0, 1, 4, 5], "Status": list("abab"), "result_lower": 1.0}, list("pqrs")
    ).astype({"Status": "category"})
    encode = make_column_transformer((OneHotEncoder(), ["Status"]), remainder="passthrough")
    model = make_pipeline(encode, LogisticRegression()).fit(X, [0, 0, 1, 1])
    result = standoff.measure(model, X)
    table = exported(result, name)
    assert table["row"].tolist() == list("pqrs")
    assert_array_equal(table["result_result_lower"], result.lower)
    assert table["result_status"].tolist() == result.status.tolist()
    assert (model.predict(table[X.columns]) != result.label).all()


@every_format
def test_images_and_sparse_rows(name, linear, monkeypatch):
    result = linear[1]
    for shaped in (lambda X: X.reshape(10, 2, 2), sparse.csr_matrix):
        other = replace(result, X=shaped(result.X), witness=shaped(result.witness))
        assert_array_equal(exported(other, name).iloc[:, -4:], result.witness)
    monkeypatch.setattr(export, "MOST_CELLS", 10)
    pairs = [pair.split(":") for pair in exported(other, name)["witness"][7].split()]
    assert [(int(k), float(value)) for k, value in pairs] == list(enumerate(result.witness[7]))


@every_format
def test_texts(name):
    texts = ['free "prize",\nnow', "lunch at\tnoon, café"]
    model = make_pipeline(CountVectorizer(), MultinomialNB()).fit(texts, ["spam", "ham"])
    result = standoff.measure(model, texts, threat="words")
    assert exported(result, name)["text"].tolist() == result.witness
    assert result.witness == read_texts(name).X


@every_format
def test_poison_has_a_line_for_each_added_row(name, blobs):
    X, y, rows = blobs
    model = KNeighborsClassifier(3).fit(X, y)
    result = standoff.poison(model, X, y, rows, budget=1)
    assert 0 < np.isfinite(result.upper).sum() < 10
    for row, lines in exported(result, name).groupby("row"):
        added, labels = result.witness[row]
        assert len(lines) == max(1, len(labels))
        assert_array_equal(lines.iloc[:, -4:].dropna().to_numpy(), added)
        assert lines["added_label"].dropna().tolist() == labels.tolist()


def test_text_is_never_a_formula_or_markup():
    table = pd.DataFrame({"=name": [*HOSTILE, "-1.5"]})
    for name in READERS:
        table_writers.write_table(table, name)
    for name in ("rows.XLSX", "rows.parquet"):
        assert READERS[name](name).astype(str).to_dict("list") == table.to_dict("list")
    with ZipFile("rows.XLSX") as book:
        assert b"<f>" not in book.read("xl/worksheets/sheet1.xml")
    with open("rows.csv", newline="") as stream:
        cells = [cell for (cell,) in csv.reader(stream)]
    assert cells == ["'=name", *(f"'{text}" for text in HOSTILE[:5]), *HOSTILE[5:], "-1.5"]


@every_format
def test_odd_cells(name):
    cells = {"big": [2**60 + 1, 1], "mixed": [1, "a"], "raw": [b"caf\xe9", "x\udce9"]}
    with pytest.warns(UserWarning, match="not UTF-8"):
        table_writers.write_table(pd.DataFrame(cells, dtype=object), name)
    rows = READERS[name](name).astype(str).to_numpy().tolist()
    assert rows == [[str(2**60 + 1), "1", "caf?"], ["1", "a", "x?"]]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.DataFrame(np.zeros((1 << 20, 1))), "1,048,577 rows, and Excel allows 1,048,576"),
        (pd.DataFrame(np.zeros((1, 16_385))), "16,385 columns"),
        (pd.DataFrame({"text": ["a", "b" * 32_768]}), "row 3, column 1 has 32,768 characters"),
    ],
)
def test_what_excel_cannot_hold_is_refused_and_loses_nothing(table, message):
    Path("rows.xlsx").write_text("old")
    with pytest.raises(StandoffError, match=message):
        table_writers.write_table(table, "rows.xlsx")
    assert [(file.name, file.read_text()) for file in Path().iterdir()] == [("rows.xlsx", "old")]


def test_the_command_and_that_an_export_is_no_result(linear):
    standoff.save(linear[1], "run")
    assert CliRunner().invoke(main, "export run -o rows.parquet").exit_code == 0
    assert_array_equal(pd.read_parquet("rows.parquet")["upper"], linear[1].upper)
    for command, message in (
        ("export run -o rows.xls", ".csv, .tsv, .xlsx, .parquet"),
        ("export rows.parquet -o rows.csv", "no result file"),
    ):
        done = CliRunner().invoke(main, command)
        assert (done.exit_code, message in done.stderr) == (2, True)
