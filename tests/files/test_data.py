import gzip
import struct
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from standoff import StandoffError
from standoff._io import reading
from standoff._io.data import read_data

CLEAN = "width,height,kind\n1.5,2,cat\n-0.25,40,dog\n3,0.125,cat\n"
BODY = CLEAN.partition("\n")[2]
ROWS = [[1.5, 2], [-0.25, 40], [3, 0.125]]
KINDS = ["cat", "dog", "cat"]
NAMED = SimpleNamespace(feature_names_in_=["width", "height"], n_features_in_=2)


@pytest.fixture
def file(tmp_path):
    def write(content, name="data"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def idx(array, code=8):
    return struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape) + array.tobytes()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        gzip.compress(CLEAN.encode()),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " | "),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", ";").replace(".", ","),
        'width,height,kind\n"1,5",2,"cat"\n"-0,25",40,dog\n3,"0,125",cat',
        " Width , HEIGHT,Kind\n" + BODY,
        "\n" + CLEAN.replace("\n", "\n,,\n\n"),
        "Pets, 2024\n\n" + CLEAN,
        "Pets,,\n,,\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("\n", ",\n"),
        "width,height,kind\n" + BODY.replace("\n", ",\n"),
        ",kind,height,width\n0,cat,2,1.5\n1,dog,40,-0.25\n2,cat,0.125,3\n",
    ],
)
def test_every_spelling_of_a_table_reads_the_same(content, file):
    data = read_data(file(content), label="kind", model=NAMED)
    assert list(data.X.columns) == ["width", "height"]
    assert (data.X.to_numpy().tolist(), data.y.tolist()) == (ROWS, KINDS)


@pytest.mark.parametrize("header", ["a;b\n", ""])
@pytest.mark.parametrize(("group", "mark"), [",.", ".,", "\xa0,", " .", "'."])
def test_one_sure_cell_settles_how_thousands_are_grouped(header, group, mark, file):
    body = "1_234;-2_000_000\n5_678^25;0^125\n9;12^500\n"
    for lines in (body, "".join(body.splitlines(True)[::-1])):
        X = read_data(file(header + lines.replace("_", group).replace("^", mark))).X
        assert sorted(np.asarray(X).tolist()) == [[9, 12.5], [1234, -2e6], [5678.25, 0.125]]


@pytest.mark.parametrize("label", ["3", "-1"])
@pytest.mark.parametrize("title", ["", "Pets\n"])
def test_without_a_header_the_label_is_a_position(label, title, file):
    data = read_data(file(title + BODY), label=label)
    assert (data.X.tolist(), data.y.tolist()) == (ROWS, KINDS)


def test_floats_are_exact_under_the_header_that_pandas_writes(file):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3)) * 10.0 ** rng.integers(-300, 300, (200, 3))
    assert_array_equal(read_data(file(pd.DataFrame(X).to_csv())).X, X)


def test_missing_cells_are_nan_and_truth_values_are_numbers(file):
    X = read_data(file("a,b,c\n1,,True\nNA,?,FALSE\n")).X
    assert_array_equal(X, [[1, np.nan, 1], [np.nan, np.nan, 0]])


def test_columns_that_the_model_does_not_use_are_named(file):
    with pytest.warns(UserWarning, match="does not use the column 'kind'.*--label"):
        assert read_data(file(CLEAN), model=NAMED).X.to_numpy().tolist() == ROWS


@pytest.mark.parametrize(
    ("content", "label", "message"),
    [
        (CLEAN + "\n4,tall,dog\n", "kind", r"Line 6, column 2 \('height'\) holds 'tall'"),
        (CLEAN + "4,1_0,dog\n", "kind", "holds '1_0'"),
        ("1,tall,cat\n" + BODY, "3", "Line 1, column 2 holds 'tall'"),
        (CLEAN + "4,dog\n", "kind", "Line 5 has 2 cells, but the table has 3"),
        (CLEAN + "4,5,dog,6\n", "kind", "Line 5 has 4 cells"),
        ("4,5\n" + BODY, "3", "Line 1 has 2 cells"),
        (CLEAN + '4,5,"dog\n6,7,cat\n', "kind", "Line 5 .* quotation marks"),
        (CLEAN + '4,5,"dog\n6,7,cat"\n', "kind", "line 5 takes the rows below it"),
        (CLEAN + "4,5,\n", "kind", "Line 5, column 3 .* has no label"),
        (CLEAN, "knid", "Did you mean 'kind'"),
        (BODY, "kind", "no header, give its position: 1 to 3"),
        (BODY, "0", "give its position"),
        ("a,a,kind\n" + BODY, "kind", "more than one column named 'a'"),
        ("a;b\n1,234;5\n", None, "'1,234' on line 2 may be decimal or thousands"),
        ("a;b\n1.234;5\n", None, "'1.234' on line 2 may be decimal or thousands"),
        ("a;b\n1,234,567;0,5\n", None, "both '1,234,567' on line 2 and '0,5'"),
        ("a;b\n1,234.5;1.234,5\n", None, "Line 2, column 2 .* holds '1.234,5'"),
        ("a;b\n1;2\n3;4\n12,34.5;6\n", None, "Line 4, column 1 .* holds '12,34.5'"),
        ("a;b\n1.234;0,5\n", None, "both '1.234' on line 2 and '0,5'"),
        ("0,1,2\n5,6,7\n", None, "may be a header or a row"),
        ("a,b\n", None, "no rows"),
        ("\n\n", None, "empty"),
        (CLEAN.encode("utf-16"), "kind", "UTF-8"),
        (gzip.compress(CLEAN.encode())[:-9], "kind", "cut short"),
        ("1 1:2\n" * 1500 + "1 1:two\n", None, "Line 1,501 is not LIBSVM: '1 1:two'"),
        ("1 1:2\n1 2:1 1:1\n", None, "Line 2 is not LIBSVM"),
        ("1 2000000000:1\n", None, "more than 134,217,728 columns"),
        ("1 1:2\n", "1", "Drop --label"),
        (idx(np.zeros((2, 3), "u1"))[:-1], None, "promises 6 bytes, and 5 follow"),
        (idx(np.zeros(2, "u1")), None, "give it with --labels"),
    ],
    ids=lambda value: ascii(value)[-30:],
)
def test_a_bad_file_is_refused_with_its_cause(content, label, message, file):
    with pytest.raises(StandoffError, match=message):
        read_data(file(content), label=label)


def test_columns_must_suit_the_model(file):
    with pytest.raises(
        StandoffError, match=r"needs the column 'height'.*other columns are 'hight'"
    ):
        read_data(file(CLEAN.replace("height", "hight")), label="kind", model=NAMED)
    with pytest.raises(StandoffError, match=r"3 columns, but the model was fitted on 2.*--label"):
        read_data(file("5,6,1\n"), model=NAMED)


@pytest.mark.parametrize(
    ("spelled", "classes", "expected"),
    [
        (["+1", "2.0"], None, [1, 2]),
        (["1", "x"], None, ["1", "x"]),
        (["1.0", "2,0"], [1, 2], [1, 2]),
        (["1", "2"], [1.0, 2.0], [1.0, 2.0]),
        (["1.0", "2"], ["1", "2"], ["1", "2"]),
        (["1", "01"], ["01", "1"], ["1", "01"]),
        (["TRUE", "0"], [False, True], [True, False]),
        (["e\u0301", "x"], ["x", "\xe9"], ["\xe9", "x"]),
        (["Cat", "NA"], ["NA", "cat"], ["cat", "NA"]),
    ],
)
def test_labels_take_the_spelling_of_the_model(spelled, classes, expected, file):
    model = classes and SimpleNamespace(classes_=np.array(classes))
    y = read_data(file("x;y\n5;{}\n6;{}\n".format(*spelled)), label="y", model=model).y
    assert repr(y.tolist()) == repr(expected)


def test_training_labels_that_look_alike_are_named(file):
    with pytest.warns(UserWarning, match="'Cat', 'cat' look alike"):
        assert read_data(file(CLEAN + "4,5,Cat\n"), label="kind").y.tolist() == [*KINDS, "Cat"]


def test_labels_that_the_model_does_not_know_are_named(file):
    model = SimpleNamespace(classes_=np.array(["cat", "fox"]))
    with pytest.warns(UserWarning, match="no class 'dog'"):
        assert read_data(file(CLEAN), label="kind", model=model).y.tolist() == KINDS
    with pytest.raises(StandoffError, match=r"None of its labels \('cat', 'dog'\).*\(0, 1\)"):
        read_data(file(CLEAN), label="kind", model=SimpleNamespace(classes_=np.arange(2)))


@pytest.mark.parametrize(
    ("content", "first_index"),
    [("+1 1:0.1 3:2 # note\n-1\n", 1), ("\ufeff# note\r\n1 0:0.1 2:2\r\n\r\n-1\r\n", 0)],
)
def test_libsvm_counts_from_zero_or_one(content, first_index, file):
    data = read_data(file(content))
    assert (data.X.tolist(), data.y.tolist()) == ([[0.1, 0, 2], [0, 0, 0]], [1, -1])
    assert data.first_index == first_index


def test_a_narrow_libsvm_file_is_counted_as_the_model_was(file):
    model = SimpleNamespace(n_features_in_=3)
    with pytest.raises(StandoffError, match=r"neither index 0 nor index 3.*--first-index"):
        read_data(file("1 1:5\n"), model=model)
    assert read_data(file("1 1:5\n"), model=model, first_index=1).X.tolist() == [[5, 0, 0]]
    model.libsvm_first_index_ = 0
    assert read_data(file("1 1:5\n"), model=model).X.tolist() == [[0, 5, 0]]
    with pytest.raises(StandoffError, match="from 1 to 3, but the model's columns are 0 to 2"):
        read_data(file("1 1:5 3:1\n"), model=model)


def test_a_wide_libsvm_file_stays_sparse(file):
    X = read_data(file("1 1000000:2\n" * 100)).X
    assert sparse.issparse(X)
    assert (X.shape, X[99, 999_999]) == ((100, 1_000_000), 2)


@pytest.mark.parametrize(("dtype", "code"), [("u1", 8), (">i2", 11), (">f8", 14)])
@pytest.mark.parametrize("labels", [idx(np.array([7, 3], "u1")), "7\n3\n", "digit\n7\n\n3"])
def test_idx_images_become_rows(dtype, code, labels, file):
    images = gzip.compress(idx(np.arange(248, 256).astype(dtype).reshape(2, 2, 2), code))
    data = read_data(file(images), labels=file(labels, "labels"))
    assert data.X.tolist() == [[248, 249, 250, 251], [252, 253, 254, 255]]
    assert data.y.tolist() == [7, 3]


def test_numpy_files(tmp_path):
    X, y = np.float32(ROWS), np.array(KINDS)
    np.save(tmp_path / "X.npy", X)
    np.save(tmp_path / "y.npy", y)
    np.savez(tmp_path / "bare.npz", X, y)
    np.savez_compressed(tmp_path / "named.npz", X=X, kind=y, other=[1])
    for data in (
        read_data(tmp_path / "X.npy", labels=tmp_path / "y.npy"),
        read_data(tmp_path / "bare.npz"),
        read_data(tmp_path / "named.npz", label="kind"),
    ):
        assert_array_equal(data.X, X, strict=True)
        assert_array_equal(data.y, y, strict=True)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"X": ROWS, "y": np.array(KINDS, object)}, "Python objects"),
        ({"X": ROWS, "y": [1, 2]}, "2 labels for 3 rows"),
        ({"X": ROWS, "y": [1, np.nan, 2]}, "Row 2 has the label nan"),
        ({"X": [["a"]]}, "real numbers"),
        ({"train": ROWS, "test": ROWS}, "'train', 'test'. Name the rows X"),
    ],
)
def test_a_bad_npz_file_is_refused(arrays, message, tmp_path):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(StandoffError, match=message):
        read_data(tmp_path / "data.npz")


def test_limits_of_size(file, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MOST_CELLS", 5)
    with pytest.raises(StandoffError, match="more than 5 numbers"):
        read_data(file(CLEAN), label="kind")
    monkeypatch.setattr(reading, "MOST_BYTES", 10_000)
    with pytest.raises(StandoffError, match="larger than"):
        read_data(file("1\n" * 10_000))
    np.savez_compressed(tmp_path / "zeros.npz", np.zeros((100, 100)))
    for path in (file(gzip.compress(b"1\n" * 10_000)), tmp_path / "zeros.npz"):
        with pytest.raises(StandoffError, match="unpacks to more than"):
            read_data(path)


@pytest.mark.parametrize(
    ("content", "label", "said"),
    [
        (CLEAN, "kind", []),
        (CLEAN.replace("\n", "\n,,\n\n"), "kind", ["8 empty rows"]),
        ("Pets\nBy Ann,,\n" + CLEAN, "kind", ["2 lines above the table"]),
        ("Pets,,\n" + BODY + "\n", "3", ["1 empty row", "1 line above the table"]),
        ("# a note\n1 1:2\n\n1 1:3\n2 1:4\n", None, ["2 empty or comment lines"]),
    ],
)
def test_what_is_skipped_is_said(content, label, said, file):
    data = read_data(file(content), label=label)
    assert (len(data.X), sorted(data.account.skipped), data.account.unread) == (3, said, 0)


@pytest.mark.parametrize("first", [",,,Oslo,yes", ",,,Rome,yes", "NA,NA,NA,Bern,yes", ",,,,yes"])
def test_a_first_row_of_blanks_is_no_title_or_header(first, file):
    model = SimpleNamespace(classes_=np.array(["no", "yes"]))
    content = f"{first}\n" + "1,2,3,Oslo,no\n" * 8
    data = read_data(file(content), label="-1", text=["4"], model=model)
    assert (len(data.X), data.y[0], data.account.skipped) == (9, "yes", {})


def test_in_one_column_an_empty_line_may_be_a_blank_cell(file):
    data = read_data(file("a\n1\n\n\n2\n\n"))
    assert (data.X["a"].tolist(), data.account.unread) == ([1, 2], 2)
    column = pd.DataFrame({"a": [np.nan, 1, np.nan]})
    data = read_data(file(column.to_csv(index=False)))
    assert (data.X.equals(column), data.account.unread) == (True, 0)


def test_a_label_is_not_taken_for_the_header_of_its_file(file):
    model = SimpleNamespace(classes_=np.arange(2))
    with pytest.raises(StandoffError, match="3 labels for 2 rows"):
        read_data(file("5,6\n,\n7,8\n"), labels=file("1\n0\n0\n", "y"), model=model)


def test_other_arrays_are_named(tmp_path):
    np.savez(tmp_path / "data.npz", X=ROWS, X_more=ROWS)
    assert list(read_data(tmp_path / "data.npz").account.skipped) == ["1 other array ('X_more')"]


def test_too_many_cells_are_refused_before_any_is_parsed(file, monkeypatch):
    monkeypatch.setattr(reading, "MOST_CELLS", 1000)
    with pytest.raises(StandoffError, match="more than 1,000 numbers"):
        read_data(file("a,b\n" + "0,0\n" * 200 + "0\n" + "0,0\n" * 300))
    assert len(read_data(file("a,b\n" + "0,0\n" * 500)).X) == 500


@pytest.mark.parametrize("title", ["", "sep=,\n", "Pay in 2024\nBy Ann\n"])
def test_the_only_column_may_have_a_title_and_a_space_in_its_name(title, file):
    model = SimpleNamespace(feature_names_in_=["net pay"], n_features_in_=1)
    X = read_data(file(f"{title}net pay\n1.5\n2\n3\n4\n"), model=model).X
    assert X["net pay"].tolist() == [1.5, 2, 3, 4]


def test_a_cell_may_span_lines(file):
    data = read_data(file('a,note\n1,"one,\ntwo"\n2,three\n'))
    assert data.X["note"].tolist() == ["one,\ntwo", "three"]
