import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from standoff import StandoffError
from standoff._io.data import read_data


@pytest.fixture
def read(tmp_path):
    def through_a_file(content, **options):
        (tmp_path / "data").write_text(content, encoding="utf-8")
        return read_data(tmp_path / "data", **options)

    return through_a_file


def encoding(values, *steps):
    """A model that encodes the column `code` and passes `n` through."""
    encoder = make_pipeline(*steps, OneHotEncoder(handle_unknown="ignore"))
    columns = make_column_transformer((encoder, ["code"]), remainder="passthrough")
    X = pd.DataFrame({"code": values, "n": 1.0})
    return make_pipeline(columns, LogisticRegression()).fit(X, np.arange(len(X)) % 2)


def test_text_comes_back_as_text(read):
    X = read('n,town\n1.5, St. Ives \n2,"Bath, 2_0"\n?,?\n4,12\n5,Ely\n').X
    assert X["town"].fillna("blank").tolist() == ["St. Ives", "Bath, 2_0", "blank", "12", "Ely"]
    assert X["n"].fillna(0).tolist() == [1.5, 2, 0, 4, 5]


def test_text_is_judged_by_the_whole_column(read):
    assert read("n,town\n" + "1,\n" * 200 + "2,Ely\n").X["town"].iloc[-1] == "Ely"


def test_without_a_header_columns_are_positions(read):
    data = read("|1x3 A comment\n5, a, yes\n6, b, no\n", label="-1")
    assert data.X.to_dict("list") == {0: [5, 6], 1: ["a", "b"]}
    assert list(read("a,6\n", model=encoding(["a", "b"])).X.columns) == ["code", "n"]


def test_a_first_row_that_lacks_its_number_is_no_header(read):
    assert read("?, a, yes\n6, b, no\n", label="-1").y.tolist() == ["yes", "no"]


def test_a_table_of_text_alone_may_have_no_header(read):
    rows = "a,u,yes\nb,u,no\na,v,yes\n"
    assert read(rows, label="-1").X.shape == (3, 2)
    assert read("p,q,yes\n" + rows, label="yes").X.shape == (3, 2)
    with pytest.warns(UserWarning, match="Line 1 is read as a header"):
        assert read("p,q,r\n" + rows, label="-1").X.shape == (3, 2)


@pytest.mark.parametrize(
    ("cells", "place"),
    [
        (["1", "2", "3O"], "Line 4, column 2 .* holds '3O'"),
        (["l", "2", "?", "?"], "Line 2, column 2 .* holds 'l'"),
        (["$1,200", "$30"], "Line 2, column 2"),
        (["12 %", "3.5 %"], "Line 2, column 2"),
        (["1,200.5", "3 400"], "Line 3, column 2"),
    ],
)
def test_numbers_that_are_misspelt_are_no_categories(cells, place, read):
    content = "town;n\n" + "".join(f"Ely;{cell}\n" for cell in cells)
    with pytest.raises(StandoffError, match=f"{place}.*--text"):
        read(content)


def test_a_column_can_be_declared_text(read):
    X = read("doors,n\n2,1\n04,1\n5+,1\n", text=["DOORS"]).X
    assert X["doors"].tolist() == ["2", "04", "5+"]


def test_only_a_table_has_text_columns(read):
    with pytest.raises(StandoffError, match="Drop --text"):
        read("1 1:0.5\n2 2:1\n", text=["1"])


def test_a_model_of_numbers_takes_no_text(read):
    with pytest.raises(StandoffError, match=r"Line 2, column 2 .* holds 'tall'"):
        read("a,b\n1,tall\n", model=DummyClassifier().fit([[0, 0]], [0]))


def test_categories_that_look_alike_are_named(read):
    with pytest.warns(UserWarning, match="'Ely', 'ely' look alike"):
        read("n,town\n1,Ely\n2,ely\n")


@pytest.mark.parametrize(
    ("known", "cells", "expected"),
    [
        (["007", "x"], ["007", "7"], ["007", "007"]),
        (["01", "1"], ["1", "01"], ["1", "01"]),
        ([" Red", " blue"], ["Red", "BLUE"], [" Red", " blue"]),
        (["NA", "?"], ["NA", "?", ""], ["NA", "?", np.nan]),
        (pd.Series(["a", None], dtype=object), ["a", "?"], ["a", None]),
        ([3, 2**60 + 1], ["3.0", str(2**60 + 1)], [3, 2**60 + 1]),
        (pd.Series([3, 4], dtype=object), ["3"], [3]),
        ([3, 4], ["3", ""], [3, np.nan]),
        ([0.5, 2.0], ["0,5", "2"], [0.5, 2.0]),
        ([True, False], ["TRUE", "0"], [True, False]),
    ],
)
def test_categories_take_the_values_of_the_encoder(known, cells, expected, read):
    model = encoding(known)
    X = read("n;code\n" + "".join(f"1;{cell}\n" for cell in cells), model=model).X
    assert repr(X["code"].tolist()) == repr(expected)
    assert len(model.predict(X)) == len(cells)


def test_categories_that_several_encoders_share_are_matched(read):
    X = pd.DataFrame({"code": [" Red", " blue"] * 2, "n": 1.0})
    model = CalibratedClassifierCV(encoding(X["code"]), cv=2).fit(X, [0, 1, 0, 1])
    assert read("code,n\nred,1\n", model=model).X["code"].tolist() == [" Red"]


def test_an_imputer_finds_its_own_mark(read):
    model = encoding(["a", "?", "b"], SimpleImputer(missing_values="?", strategy="most_frequent"))
    assert read("code,n\n?,1\n", model=model).X["code"].tolist() == ["?"]


def test_unknown_categories_are_named(read):
    with pytest.warns(UserWarning, match="no category '9' in column 1"):
        assert read("code,n\n9,1\n", model=encoding(["a", "b"])).X["code"].tolist() == ["9"]
    with pytest.warns(UserWarning, match="no category '9' in column 1"):
        assert read("code,n\n9,1\n", model=encoding([3, 4])).X["code"].tolist() == [9]
    with pytest.raises(StandoffError, match=r"Line 3, column 1 .* holds 'x'"):
        read("code,n\n3,1\nx,1\ny,1\nx,1\n", model=encoding([3, 4]))
