import json
import zipfile
from dataclasses import fields, is_dataclass, replace
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from standoff import Result, StandoffError, Threat, load, save
from standoff._search.certificates import Certificates

AWKWARD = np.array([[0.1, -0.0], [5e-324, np.nan], [np.inf, 1 / 3]])
TIMES = pd.date_range("2024-03-30", periods=3, name="day")
PROOFS = Certificates(
    "nearest",
    "c0ffee",
    np.array([0, 2, 2, 3]),
    np.array([7, -1, 4], np.int32),
    np.array([0, 1, 1, 1]),
    np.array([0.1]),
)
RESULT = Result(
    lower=np.array([0.1, 0.0, np.inf]),
    upper=np.array([np.nextafter(0.1, 1), np.inf, np.inf]),
    witness=AWKWARD + 1,
    label=np.array(["a", None, "b"], object),
    witness_label=np.array(["b", None, None], object),
    evidence=np.array(["certificate", "none", "certificate"]),
    status=np.array(["closed", "fault", "closed"]),
    note=np.array(["", "holds NaN", "é\0\n"], object),
    X=AWKWARD,
    y=None,
    threat=Threat(),
    seconds=np.array([1e-3, 0, 2.5]),
    queries=np.array([1, 0, 0]),
    _certificates=PROOFS,
)


def mixed_frame():
    return pd.DataFrame(
        {
            "float": AWKWARD[:, 1],
            7: np.array([1, 2, 3], np.uint8),
            "text": ["a", None, "é"],
            "string": pd.array(["a", None, ""], "string"),
            "object text": pd.Series(["a", "b", "c"], dtype=object),
            "objects": [Decimal("1.10"), date(2024, 2, 29), (1, b"x")],
            "category": pd.Categorical(["low", None, "high"], ["low", "mid", "high"], ordered=True),
            "bins": pd.cut([1, 5, 9], [0, 4, 10]),
            "Int64": pd.array([2**62 + 1, None, 0], "Int64"),
            "Float32": pd.array([0.1, None, 2], "Float32"),
            "boolean": pd.array([True, None, False], "boolean"),
            "time": TIMES,
            "zoned": TIMES.tz_localize("Europe/Paris"),
            "month": TIMES.to_period("M"),
        }
    )


def assert_same(loaded, saved):
    assert type(loaded) is type(saved)
    if is_dataclass(saved):
        for field in fields(saved):
            assert_same(getattr(loaded, field.name), getattr(saved, field.name))
    elif isinstance(saved, pd.DataFrame):
        pd.testing.assert_frame_equal(
            loaded, saved, check_exact=True, check_index_type=True, check_column_type=True
        )
    elif sparse.issparse(saved):
        for name in ("shape", "data", "indices", "indptr"):
            assert_same(getattr(loaded, name), getattr(saved, name))
    elif isinstance(saved, np.ndarray) and saved.dtype != object:
        assert (loaded.dtype, loaded.shape) == (saved.dtype, saved.shape)
        assert loaded.tobytes() == saved.tobytes()
    else:
        assert repr(loaded) == repr(saved)


@pytest.fixture
def path(tmp_path):
    save(RESULT, tmp_path / "run.standoff")
    return tmp_path / "run.standoff"


def rewrite(path, edit=lambda manifest: None, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members["result.json"])
    edit(manifest)
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in (members | {"result.json": json.dumps(manifest)}).items():
            archive.writestr(name, content)


@pytest.mark.parametrize(
    "X",
    [
        AWKWARD,
        np.asfortranarray(AWKWARD, np.float32),
        np.arange(24, dtype=np.uint8).reshape(3, 2, 4),
        np.eye(3, dtype=bool),
        sparse.csr_matrix(AWKWARD),
        sparse.csr_array(([1.0, 2], np.array([1, 0]), np.array([0, 2, 2, 2])), (3, 5)),
        pd.DataFrame(AWKWARD),
        pd.DataFrame(AWKWARD, ["x", "x", "z"], [10, 20]).rename_axis("id", columns="column"),
        pd.DataFrame(AWKWARD, TIMES, pd.MultiIndex.from_tuples([("a", 1), ("a", 2)])),
        mixed_frame(),
        mixed_frame().set_index(["category", "zoned"]),
        mixed_frame().set_index("Int64"),
    ],
)
def test_rows_round_trip(X, path):
    save(saved := replace(RESULT, X=X, witness=X), path)
    assert_same(load(path), saved)


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["1", "1.0", "é"]),
        np.array([1, 2**62, -1]),
        np.array([1, 2, 3], np.float32),
        np.array([True, False, True]),
        np.array([1, 1.0, True], object),
        np.array(["1", None, float("nan")], object),
        np.array([np.int8(1), np.str_(""), pd.NA], object),
    ],
)
def test_labels_round_trip(labels, path):
    save(saved := replace(RESULT, label=labels, witness_label=labels[::-1], y=labels), path)
    assert_same(load(path), saved)


@pytest.mark.parametrize("target", [None, "1", 1, 1.0, False])
@pytest.mark.parametrize(
    "bounds", [None, (0, 1), (None, 0.1), ([0, -np.inf], 2), {"1": (0, None), 1: (-0.0, 1)}]
)
def test_threats_round_trip(bounds, target, path):
    save(saved := replace(RESULT, threat=Threat("linf", bounds=bounds, target=target)), path)
    assert_same(load(path), saved)


def test_a_threat_field_that_the_file_predates_takes_its_default(path):
    rewrite(path, lambda manifest: manifest["result"]["threat"].pop("target"))
    assert load(path).threat == Threat()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: m.update(version=3), "version 3.*Upgrade"),
        (lambda m: m["result"]["threat"].update(novel=1), "Threat has 'novel'.*Upgrade"),
        (lambda m: m["result"].update(y=["novel"]), "unknown kind 'novel'"),
        (lambda m: m["result"].pop("upper"), "damaged.*upper"),
        (lambda m: m["result"].update(lower=["npy", "absent.npy"]), "damaged.*absent.npy"),
    ],
)
def test_a_manifest_that_we_cannot_read_is_refused(edit, message, path):
    rewrite(path, edit)
    with pytest.raises(StandoffError, match=message):
        load(path)


def stray_index():
    matrix = sparse.csr_array(np.ones((3, 2)))
    matrix.indices[0] = 99
    return matrix


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lower": np.zeros(2)}, "lower does not have 3 entries"),
        ({"upper": np.ones(3, np.float32)}, "upper is float32, not float64"),
        ({"lower": np.full(3, np.nan)}, "lower holds NaN"),
        ({"y": np.zeros(4)}, "y does not have 3 entries"),
        ({"status": np.array(["closed", "won", "fault"])}, "unknown status 'won'"),
        ({"note": np.zeros(3)}, "note is not text"),
        ({"witness": AWKWARD[:, :1]}, "witness does not match X"),
        ({"X": [1, 2, 3]}, "X is not a table"),
        ({"X": stray_index(), "witness": stray_index()}, "indices must be < 2"),
        ({"_certificates": replace(PROOFS, step_starts=np.array([0, 9, 2, 3]))}, "does not rise"),
        ({"_certificates": replace(PROOFS, weights=np.zeros(5))}, "weights does not have 1"),
    ],
)
def test_an_inconsistent_result_is_refused(changes, message, path):
    save(replace(RESULT, **changes), path)
    with pytest.raises(StandoffError, match=message):
        load(path)


def test_damage_is_refused_or_harmless(path):
    content = path.read_bytes()
    for position in range(0, len(content), 37):
        path.write_bytes(content[:position])
        with pytest.raises(StandoffError, match="cut short"):
            load(path)
        path.write_bytes(
            content[:position] + bytes([content[position] ^ 4]) + content[position + 1 :]
        )
        try:
            loaded = load(path)
        except StandoffError:
            continue
        assert_same(loaded, RESULT)


def test_a_compressed_file_is_refused_unopened(path):
    save(replace(RESULT, X=np.zeros((3, 100_000))), path)
    rewrite(path, compression=zipfile.ZIP_DEFLATED)
    with pytest.raises(StandoffError, match="unpacks to more than its own size"):
        load(path)


def test_a_failed_save_leaves_the_old_file_alone(path):
    with pytest.raises(StandoffError, match=r"cannot hold 1j, which is a complex"):
        save(replace(RESULT, y=np.array([1j, 0, 0], object)), path)
    assert list(path.parent.iterdir()) == [path]
    assert_same(load(path), RESULT)


def test_wrong_paths_and_arguments_are_named(path):
    with pytest.raises(StandoffError, match=r"Cannot read .*absent: No such file"):
        load(path.with_name("absent"))
    with pytest.raises(StandoffError, match=r"Cannot write .*not a plain file"):
        save(RESULT, path.parent)
    with pytest.raises(StandoffError, match="takes a Result and then a path"):
        save(path, RESULT)
