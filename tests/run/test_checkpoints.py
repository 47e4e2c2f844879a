import copy
import errno
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

import standoff
from standoff import StandoffError, Threat, measure
from standoff._core.errors import Unsupported
from standoff._run import checkpoint as checkpoints
from standoff._run.batch import Batch
from standoff._run.measurer import Measurer
from tests.run.families import NAMES, ROWS, assert_same_brackets, job


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.standoff"


@pytest.fixture
def measured(monkeypatch):
    """The rows that get measured. `measured.stop_at = n` presses Ctrl-C once there are n."""

    class Rows(list):
        stop_at = np.inf

    rows, piece = Rows(), Measurer.piece

    def watched(self, index):
        if len(rows) >= rows.stop_at:
            rows.stop_at = np.inf
            raise KeyboardInterrupt
        rows.extend(index.tolist())
        return piece(self, index)

    monkeypatch.setattr(Measurer, "piece", watched)
    return rows


def diagonal(rows):
    return np.where(rows.sum(axis=1) > 1, "over", "under")


# Sorted by label, so that the first pieces hold no start of the other class.
LINE = np.linspace([0, 0], [1, 1], 12)


@pytest.mark.parametrize("name", NAMES)
def test_a_stopped_run_goes_on_and_ends_as_an_unbroken_one(name, path, measured):
    model, X, threat = job(name)
    measured.stop_at = 8
    with pytest.raises(KeyboardInterrupt):
        measure(model, X, threat=threat, checkpoint=path, n_jobs=1)
    part, done = standoff.load(path), len(measured)
    assert 8 <= done < ROWS
    assert standoff.check(part, model).proved == done - 1
    with pytest.raises(StandoffError, match=f"{ROWS - done} of its {ROWS} rows were not reached"):
        standoff.check(part, model, strict=True)
    assert set(part.verdict(0.0)[done:]) == {"open"}
    measured.clear()
    whole = measure(model, X, threat=threat, checkpoint=path)
    assert measured == [5, *range(done, ROWS)]  # a fault may have been the model's bad moment
    expected = measure(model, X, threat=threat)
    assert_same_brackets(whole, expected, model)
    assert_same_brackets(standoff.load(path), expected, model)


def test_a_killed_run_keeps_what_it_saved(path, measured):
    script = f"""
import os, numpy as np, standoff
from standoff._run import checkpoint
checkpoint._interval = lambda seconds: 0
def model(rows):
    if os.path.exists({str(path)!r}):
        os._exit(9)
    return np.where(rows.sum(axis=1) > 1, "over", "under")
standoff.measure(model, np.linspace([0, 0], [1, 1], 12), queries=200, checkpoint={str(path)!r})
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    done = np.isfinite(standoff.load(path).upper).sum()
    assert 0 < done < len(LINE)
    result = measure(diagonal, LINE, queries=200, checkpoint=path)
    assert measured == list(range(done, len(LINE)))
    np.testing.assert_allclose(result.upper, abs(LINE.sum(axis=1) - 1) / 2**0.5, rtol=0.02)
    assert result.label.tolist() == diagonal(LINE).tolist()


def test_pieces_keep_to_the_allowance_of_queries(path):
    asked = []
    result = measure(
        lambda r: asked.append(len(r)) or diagonal(r), LINE, queries=60, checkpoint=path
    )
    assert np.isfinite(result.upper).all()
    assert result.queries.max() <= 60
    assert result.queries.sum() == sum(asked)


def test_a_full_disk_leaves_the_save_before(path, monkeypatch):
    model, X, threat = job("neighbours")
    saves = []

    def sync(descriptor):
        saves.append(descriptor)
        if len(saves) > 1:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "_interval", lambda seconds: 0)
        patch.setattr(os, "fsync", sync)
        with pytest.raises(StandoffError, match=r"No space left.*saved before are safe"):
            measure(model, X, threat=threat, checkpoint=path, n_jobs=1)
    assert list(path.parent.iterdir()) == [path]
    assert standoff.load(path).exact.sum() == 2
    assert measure(model, X, threat=threat, checkpoint=path).exact.sum() == ROWS - 1


@pytest.mark.parametrize("name", ["neighbours", "categories"])
def test_more_time_goes_to_the_open_rows_only(name, path, measured):
    model, X, threat = job(name)
    expected = measure(model, X, threat=threat)
    # As a run whose time ran out on two rows leaves them: one loses its bound, one its witness.
    lower, upper, status = expected.lower.copy(), expected.upper.copy(), expected.status.copy()
    lower[3], upper[20], status[[3, 20]] = 0, np.inf, "limit"
    standoff.save(replace(expected, lower=lower, upper=upper, status=status), path)
    measured.clear()
    assert measure(model, X, threat=threat, checkpoint=path).exact.sum() == ROWS - 3
    assert measured == [5]
    measured.clear()
    longer = measure(model, X, threat=threat, timeout=2, checkpoint=path)
    assert measured == [3, 5, 20]
    assert_same_brackets(longer, expected, model)
    assert (longer.seconds > expected.seconds)[[3, 20]].all()


def test_a_bracket_never_widens_and_a_stopped_continuation_goes_on(path, measured):
    X = np.random.default_rng(0).normal(size=(12, 6))
    first = measure(diagonal, X, queries=400, checkpoint=path)
    measured.clear()
    measured.stop_at = 2
    options = {"queries": 20, "timeout": 5, "checkpoint": path, "n_jobs": 1}
    with pytest.raises(KeyboardInterrupt):
        measure(diagonal, X, **options)
    second = measure(diagonal, X, **options)
    assert measured == list(range(12))
    assert (second.upper <= first.upper).all()
    assert (second.queries > first.queries).all()
    standoff.check(second, diagonal)


def test_rows_decided_at_one_budget_are_taken_up_for_another(path, digits):
    model, X = KNeighborsClassifier(3).fit(*digits[:2]), digits[2]
    first = measure(model, X, budget=0.05, checkpoint=path)
    assert "open" in first.verdict(0.4)
    assert "open" not in measure(model, X, budget=0.4, checkpoint=path).verdict(0.4)
    whole = measure(model, X, checkpoint=path)
    assert set(whole.status) == {"closed"}
    assert standoff.check(whole, model, strict=True).proved == len(X)


def nudged(model):
    model = copy.deepcopy(model)
    model.coef_[0, 0] *= 1.001
    return model


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda m, X, y: {"model": nudged(m)}, "another model"),
        (lambda m, X, y: {"model": lambda rows: rows[:, 0] > 0.5}, "another model"),
        (lambda m, X, y: {"X": X[::-1]}, "other data"),
        (lambda m, X, y: {"X": X[:-1], "y": y[:-1]}, "other data"),
        (lambda m, X, y: {"X": np.nextafter(X, 9)}, "other data"),
        (lambda m, X, y: {"X": X.astype(np.float32)}, "other data"),
        (lambda m, X, y: {"y": None}, "other true labels"),
        (lambda m, X, y: {"threat": "linf"}, "another threat"),
        (lambda m, X, y: {"threat": Threat(frozen=[0])}, "another threat"),
        (lambda m, X, y: {"threshold": 0.4}, "another threshold"),
    ],
)
def test_a_changed_job_is_refused_and_the_file_is_kept(change, named, path, blobs):
    X, y = blobs[0][:20], blobs[1][:20] > 0
    model = LogisticRegression(C=100).fit(X, y)
    measure(model, X, y, checkpoint=path)
    before = path.read_bytes()
    with pytest.raises(StandoffError, match=rf"{named}.*Delete it"):
        measure(**{"model": model, "X": X, "y": y, **change(model, X, y)}, checkpoint=path)
    assert path.read_bytes() == before


def test_a_change_that_the_fingerprint_leaves_out_is_refused(path, blobs):
    model = QuadraticDiscriminantAnalysis().fit(*blobs[:2])
    measure(model, blobs[2], checkpoint=path, queries=200)
    model.rotations_ = [rotation[:, ::-1] for rotation in model.rotations_]
    with pytest.raises(StandoffError, match="another model"):
        measure(model, blobs[2], checkpoint=path, queries=200)


def test_a_changed_black_box_is_refused(path):
    measure(diagonal, LINE, queries=200, checkpoint=path)
    with pytest.raises(StandoffError, match="another model"):
        measure(lambda rows: diagonal(rows * 0.98), LINE, queries=200, checkpoint=path)


def test_a_bound_with_no_certificate_is_kept_only_for_the_very_same_form(path):
    model, X, threat = job("neighbours")
    result = measure(model, X, threat=threat)
    evidence, lower = result.evidence.copy(), result.lower.copy()
    evidence[0], lower[0] = "solver", result.upper[0]
    standoff.save(replace(result, evidence=evidence, lower=lower), path)
    assert_same_brackets(measure(model, X, threat=threat, checkpoint=path), result, model)


def test_a_misreading_found_late_takes_back_the_saved_bounds(path, blobs, monkeypatch):
    model, X = LogisticRegression().fit(*blobs[:2]), blobs[2]
    solve, piece, claimed = Batch.solve, Measurer.piece, []

    def misread_at_last(self, *given):
        if self.index[0] > 0:
            raise Unsupported("a late surprise")
        solve(self, *given)

    def watched(self, index):
        if index[0] > 0:
            claimed.append(standoff.load(path).lower.max())
        return piece(self, index)

    monkeypatch.setattr(checkpoints, "_interval", lambda seconds: 0)
    monkeypatch.setattr(Batch, "solve", misread_at_last)
    monkeypatch.setattr(Measurer, "piece", watched)
    result = measure(model, np.tile(X, (4, 1)), checkpoint=path, queries=100, n_jobs=1)
    assert claimed[0] > 0 == max(claimed[1:])
    assert np.isfinite(result.upper).all()
    assert result.queries[:2].max() < 10  # confirmed witnesses are kept, and not sought again
    X = result.X
    again = measure(model, X, checkpoint=path, queries=100, timeout=2)
    assert (set(again.status), again.lower.max()) == ({"unsupported"}, 0)


def test_a_file_that_is_no_result_is_left_alone(path):
    path.write_text("my notes")
    with pytest.raises(StandoffError, match="delete it or choose another"):
        measure(diagonal, LINE, checkpoint=path)
    assert path.read_text() == "my notes"
    with pytest.raises(StandoffError, match="must be the path"):
        measure(diagonal, LINE, checkpoint=True)


@pytest.mark.parametrize("encoder", [OrdinalEncoder, OneHotEncoder])
def test_a_changed_encoder_is_another_model(encoder, path):
    X = pd.DataFrame({"risk": ["high", "low"] * 10, "amount": np.linspace(-1, 1, 20)})
    columns = [
        make_column_transformer((encoder(categories=[order]), ["risk"]), remainder="passthrough")
        for order in (["low", "high"], ["high", "low"])
    ]
    model = make_pipeline(columns[0], LogisticRegression()).fit(X, X.risk)
    measure(model, X, budget=0.5, checkpoint=path)
    with pytest.raises(StandoffError, match="another model"):
        measure(make_pipeline(columns[1].fit(X), model[-1]), X, budget=0.5, checkpoint=path)


def test_two_runs_cannot_share_a_file(path):
    refusals = []

    def intruding(rows):
        if not refusals:
            with pytest.raises(StandoffError, match="Another run is writing") as refusal:
                measure(diagonal, LINE, threat="l1", checkpoint=path)
            refusals.append(refusal)
        return diagonal(rows)

    measure(intruding, LINE, queries=50, checkpoint=path)
    assert len(refusals) == 1
    assert standoff.load(path).threat.norm == "l2"
    assert list(path.parent.iterdir()) == [path]


def test_a_polars_table_with_other_dtypes_is_other_data(path):
    X = pl.DataFrame({"owner": [True, False] * 5, "debt": [*range(9), np.nan]}, strict=False)
    model = make_pipeline(SimpleImputer(), LogisticRegression()).fit(X, X["owner"])
    for _ in range(2):
        measure(model, X, checkpoint=path)
    with pytest.raises(StandoffError, match="a run on other data"):
        measure(model, X.cast({"owner": pl.Float64}), checkpoint=path)
