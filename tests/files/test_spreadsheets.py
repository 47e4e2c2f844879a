"""Excel, OpenDocument and Parquet, and that every spelling of a table gives the same brackets."""

import datetime
import gzip
import io
import json
from decimal import Decimal
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xlsxwriter
from click.testing import CliRunner
from numpy.testing import assert_array_equal
from pyarrow import parquet
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import standoff
from standoff import StandoffError
from standoff._cli import main
from standoff._io import reading
from standoff._io.data import read_data
from standoff._io.models import load_model, save_model
from standoff._io.texts import read_texts

TABLE = pd.DataFrame(
    {
        "net pay": [1.5, -0.25, 3.125, 2.0, 0.1, 7.75],
        "age": [20, 41, 33, 58, 19, 64],
        "town": ["Ely", "Köln", "Ely", "=Bath", "Köln", "=Bath"],
        "risk": [1, 0, 1, 0, 1, 0],
    }
)
HEADER, BODY = list(TABLE), TABLE.to_numpy().tolist()
CSV = TABLE.to_csv(index=False)


def xlsx(rows=(), hidden=(), **sheets):
    with xlsxwriter.Workbook(stream := io.BytesIO(), {"default_date_format": "d/m/yy"}) as book:
        for name, cells in (sheets or {"Data": rows}).items():
            sheet = book.add_worksheet(name)
            sheet.add_write_handler(str, lambda own, *cell: own.write_string(*cell))
            sheet.add_write_handler(
                tuple, lambda own, *at: own.write_formula(*at[:2], "1", None, *at[2])
            )
            for row, values in enumerate(cells):
                sheet.write_row(row, 0, values)
            if name in hidden:
                sheet.hide()
    return stream.getvalue()


def ods(rows, repeats=1):
    def cell(value):
        if not isinstance(value, str):
            return f'<table:table-cell office:value-type="float" office:value="{value}"/>'
        error = ' office:string-value="" calcext:value-type="error"' * value.startswith("#")
        start = f'<table:table-cell office:value-type="string"{error}>'
        return f"{start}<text:p>{value}</text:p></table:table-cell>"

    start = f'<table:table-row table:number-rows-repeated="{repeats}">'
    table = "".join(f"{start}{''.join(map(cell, row))}</table:table-row>" for row in rows)
    with ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="Data">{table}</table:table>')
    return stream.getvalue()


def columns(**arrays):
    parquet.write_table(pa.table(arrays), stream := io.BytesIO())
    return stream.getvalue()


SPELLINGS = {
    "csv": CSV,
    "semicolons": TABLE.to_csv(index=False, sep=";", decimal=","),
    "byte-order mark": "\ufeff" + CSV.replace("\n", "\r\n"),
    "title": "Loans of 2024\n\n" + CSV,
    "wide title": "Loans,made by,Ann,\n" + CSV,
    "empty rows": CSV.replace("\n", "\n,,,\n\n"),
    "header case": TABLE.rename(columns=str.upper).to_csv(index=False, sep="\t"),
    "minus sign": CSV.replace("-", "\u2212"),
    "fence": f"```csv\n{CSV}```\n",
    "xlsx": xlsx([HEADER, *BODY]),
    "xlsx, formatted": xlsx(
        Data=[["Loans", 2024], [], *([None, *r[:2], None, *r[2:]] for r in [HEADER, *BODY])],
        Empty=[],
        Notes=[["risk"], ["1 is bad"]],
        Lookup=[[1]],
        hidden=["Lookup"],
    ),
    "xlsx, as text": xlsx([[name.title() for name in HEADER], *(map(str, row) for row in BODY)]),
    "xlsx, a comma": xlsx([HEADER, ["1,5", *BODY[0][1:]], [], *BODY[1:]]),
    "ods": ods([["Loans"], HEADER, *BODY]),
    "parquet": TABLE.to_parquet(),
    "parquet, typed": TABLE.convert_dtypes().astype({"town": "category"}).to_parquet(),
    "parquet, as text": TABLE.astype(str).iloc[:, ::-1].to_parquet(),
    "parquet, row names": TABLE.set_axis(list("fedcba")).to_parquet(),
    "parquet, indexed": TABLE.set_index(["risk", "age"]).to_parquet(),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(content):
    Path("data").write_bytes(content.encode() if isinstance(content, str) else content)
    return "data"


def measured(command):
    done = CliRunner().invoke(main, f"measure {command} --json", catch_exceptions=False)
    assert done.exit_code == 0, done.stderr
    return pd.DataFrame(json.loads(done.stdout)["rows"]), done.stderr


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    encode = make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough")
    X = TABLE.drop(columns="risk")
    model = make_pipeline(encode, LogisticRegression()).fit(X, TABLE["risk"])
    save_model(model, path := tmp_path_factory.mktemp("model") / "model.skops")
    return path, standoff.measure(model, X, TABLE["risk"])


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_gives_the_same_brackets(name, fitted):
    path, result = fitted
    rows, warned = measured(f"{path.as_posix()} {saved(SPELLINGS[name])} --label risk")
    assert_array_equal(rows[["lower", "upper"]].T, [result.lower, result.upper])
    assert "Warning" not in warned
    packed = saved(gzip.compress(Path("data").read_bytes()))
    data = read_data(packed, label="risk", model=load_model(path))
    assert data.X.assign(risk=data.y).to_numpy().tolist() == BODY


@pytest.mark.parametrize("name", ["rows.csv", "rows.xlsx", "rows.parquet"])
def test_an_export_can_be_measured_again(name, fitted, blobs):
    plain = LogisticRegression().fit(*blobs[:2])
    save_model(plain, "plain")
    for path, result in (fitted, (Path("plain"), standoff.measure(plain, blobs[2]))):
        standoff.save(result, name)
        rows, warned = measured(f"{path.as_posix()} {name}")
        assert rows["label"].tolist() == result.witness_label.tolist()
        assert "knows no category" not in warned


def test_sheets_are_chosen_and_never_guessed():
    saved(xlsx(Notes=[["a"], [1]], Loans=[HEADER, *BODY]))
    for sheet in ("loans", "2", None):
        assert read_data("data", label="risk", sheet=sheet).y.tolist() == TABLE["risk"].tolist()
    for sheet, message in (
        (None, "'Notes', 'Loans'. Choose one with --sheet"),
        ("Lons", "'Loans'"),
    ):
        with pytest.raises(StandoffError, match=message):
            read_data("data", sheet=sheet)


def test_dates_booleans_and_missing_values_are_as_in_csv():
    day, hour = datetime.date(2024, 2, 1), datetime.datetime(2024, 2, 1, 9, 30)
    midnight = datetime.datetime(2024, 2, 1)
    for content in (
        "day,paid,n\n2024-02-01,TRUE,#N/A\n2024-02-01 09:30:00,FALSE,1.234\n",
        xlsx([["day", "paid", "n"], [day, True, ("#N/A",)], [hour, False, 1.234]]),
        columns(day=[midnight, hour], paid=[True, False], n=[None, Decimal("1.234")]),
    ):
        rows = read_data(saved(content)).X.fillna(-1).to_numpy().tolist()
        assert rows == [["2024-02-01", 1, -1], ["2024-02-01 09:30:00", 0, 1.234]]


def test_parquet_keeps_what_it_states():
    frame = pd.DataFrame({"a": np.float32([0.1, np.nan]), "zip": ["01", "02"]}, ["p", "q"])
    X = read_data(saved(frame.astype({"zip": "category"}).to_parquet())).X
    assert (X["zip"].to_dict(), X["a"].dtype) == ({"p": "01", "q": "02"}, np.float32)
    assert_array_equal(X["a"], frame["a"])
    for mixed in (frame.assign(n=[0.1, 2]), frame[["a"]].assign(n=[0.1, 2])):
        X = read_data(saved(mixed.to_parquet())).X
        assert (X["a"].dtype, X["n"].tolist()) == (np.float32, [0.1, 2])


def test_one_column_does_not_stand_for_two():
    model = LogisticRegression().fit(pd.DataFrame({"t": [0, 1], "T": [1, 0]}), [0, 1])
    assert read_data(saved(b"T,t\n1,2\n"), model=model).X.to_numpy().tolist() == [[2, 1]]
    with pytest.raises(StandoffError, match="needs the column 'T'"):
        read_data(saved(b"t,y\n2,1\n"), label="y", model=model)


def test_a_first_line_of_years_is_a_row_with_a_warning():
    with pytest.warns(UserWarning, match="Line 1 is read as a row"):
        assert len(read_data(saved(b"2023,2024\n" + b"0.5,1\n" * 4)).X) == 5


def test_labels_that_count_from_one_are_not_matched_to_classes_from_zero():
    model = LogisticRegression().fit([[0], [1]], [0, 1])
    with pytest.raises(StandoffError, match="Subtract 1"):
        read_data(saved(b"a,y\n0,1\n1,2\n"), label="y", model=model)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (xlsx([[], ["a", "y"], [1, 0], [("#DIV/0!",), 1]]), r"Row 4, column 1 .* '#DIV/0!'"),
        (xlsx([["a", "y"], [1, 0], [("",), 1]]), "Row 3, .* never calculated"),
        (xlsx([["a", "y"], [1, 0], [(0,), 1]]), "Row 3, .* never calculated"),
        (b"0.1,1\na,y\n3,1\n4,0\n", "Line 1 looks like a row of data"),
        (b"0.1,no\na,y\n3,yes\n", "Line 1 looks like a row of data"),
        (ods([["a", "y"], [1, 0], ["#REF!", 1]]), "Row 3, .* '#REF!'"),
        (xlsx([["a", "y"], ["1,234", 0]]), "'1,234' on row 2 .* Store those cells as numbers"),
        (xlsx([["a", "y"], ["1.234", 0]]), "'1.234' on row 2 may be decimal or thousands"),
        (xlsx([["a", "y"], [1, None], [2, 0]]), "Row 2, column 2 .* has no label"),
        (xlsx([]), "empty"),
        (xlsx([HEADER])[:-50], "cut short"),
        (b"\xd0\xcf\x11\xe0" + bytes(600), "damaged"),
        (ods([[1] * 1000], repeats=1_000_000), "over 100,000,000 cells"),
        (columns(a=[1.0], y=[np.nan]), "Row 1, column 2 .* has no label"),
        (columns(a=[[1.0, 2.0]], y=[1]), "'a' holds lists"),
        (columns(a=[], y=[]), "no rows"),
        (TABLE.to_parquet()[:-20], "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(content, message):
    with pytest.raises(StandoffError, match=message):
        read_data(saved(content), label="y")


def test_bombs_are_refused_before_they_are_unpacked(monkeypatch):
    with ZipFile(stream := io.BytesIO(), "w", ZIP_DEFLATED) as archive:
        archive.writestr("xl/workbook.xml", bytes(200_000))
    parquet.write_table(pa.table({"a": ["a" * 200_000]}), "long", compression="zstd")
    monkeypatch.setattr(reading, "MOST_BYTES", 100_000)
    for path in (saved(stream.getvalue()), "long"):
        with pytest.raises(StandoffError, match="unpacks to more than"):
            read_data(path)
    monkeypatch.setattr(reading, "MOST_CELLS", 100)
    with pytest.raises(StandoffError, match="more than 100 numbers"):
        read_data(saved(columns(a=[[0] * 200])))


@pytest.mark.parametrize("label", ["Kind", "-1"])
def test_tables_of_texts(label):
    texts, kinds = ['=Hi, "you"\nthere', "42", "", "Free; now"], ["ham", "spam", "ham", "spam"]
    frame = pd.DataFrame({"id": range(4), "text": texts, "kind": kinds})
    for content in (
        f"```\n{frame.to_csv(index=False)}```",
        xlsx([["Messages"], [], list(frame), *frame.replace("42", 42).to_numpy().tolist()]),
        gzip.compress(frame.set_index("id").to_parquet()),
    ):
        data = read_texts(saved(content), label=label)
        assert (data.X, data.y.tolist()) == (texts, kinds)


def test_labels_may_be_a_table_of_one_column():
    Path("rows").write_text("5,6\n7,8\n")
    for content in (xlsx([["y"], [3], [4]]), columns(y=[3, 4])):
        assert read_data("rows", labels=saved(content)).y.tolist() == [3, 4]


def test_another_encoding_is_named_and_never_guessed():
    for encoding in ("cp1252", "utf-16"):
        with pytest.raises(StandoffError, match="--encoding"):
            read_data(saved(CSV.encode(encoding)))
        assert read_data("data", encoding=encoding).X.to_numpy().tolist() == BODY


def test_no_sheet_is_left_out_unsaid():
    account = read_data(saved(SPELLINGS["xlsx, formatted"]), label="risk", text=["town"]).account
    said = ["2 other sheets ('Notes', 'Lookup')", "1 empty row", "1 line above the table"]
    assert list(account.skipped) == said
    saved(xlsx(Data=[HEADER, *BODY], More=[HEADER, *BODY], hidden=["More"]))
    with pytest.raises(StandoffError, match=r"'Data', 'More'. Choose one"):
        read_data("data", label="risk")
