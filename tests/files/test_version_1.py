"""Stored version-1 results must load and check in every later release.

Release 0.1.0 wrote them, from the models and rows below. They are never written again.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner
from numpy.testing import assert_allclose
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier
from torch import nn

import standoff
from standoff._cli import main

FOLDER = Path(__file__).with_name("version-1")
FITTED = FOLDER / "fitted"  # by `standoff fit`, on made-up rows, each with a result of `measure`
MODEL_FILES = [*sorted(FITTED.glob("*.skops")), FITTED / "cnn.onnx"]
PATH = FOLDER / "neighbours.standoff"
TRAIN = pd.DataFrame({"x": [0.0, 4.0, 0.0], "z": [0.0, 0.0, 6.0]})
MODEL = KNeighborsClassifier(1).fit(TRAIN, ["home", "east", "north"])
X = pd.DataFrame({"x": [0.5, 1.0, np.nan], "z": [1.0, 5.0, 0.0]}, ["a", "b", "c"])
LABELS = ["home", "east", "home"]
THREAT = standoff.Threat(bounds={"z": (0, None)})

# These fits involve no chance, so any later version of a library gives the same models.
COUNTS, KINDS = np.array([[3.0, 0], [4, 2], [0, 5], [2, 1.5], [1, 3]]), [0, 0, 1, 0, 1]
FILTER = make_pipeline(CountVectorizer(), MultinomialNB())
FILTER.fit(["win cash now", "see you at lunch", "lunch now"], ["spam", "ham", "ham"])
NETWORK = nn.Sequential(
    nn.Conv2d(1, 2, 2), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 2)
).double()
for weights in NETWORK.parameters():
    weights.data = (torch.arange(weights.numel()).double() * 5 % 7 - 2).reshape(weights.shape) / 4
IMAGE = (np.arange(25) * 3 % 5).reshape(1, 1, 5, 5) / 4
JOBS = {
    "linear": (MultinomialNB().fit(COUNTS, KINDS), COUNTS[:2], "l1"),
    "curved": (GaussianNB().fit(COUNTS, KINDS), COUNTS[:2], "l2"),
    "tree": (DecisionTreeClassifier().fit(COUNTS[:, :1], KINDS), COUNTS[:2, :1], "linf"),
    "words": (FILTER, ["win cash"], "words"),
    **{
        f"network-{norm}": (NETWORK, IMAGE, standoff.Threat(norm, bounds=(0, 1)))
        for norm in ("linf", "l2", "patch")
    },
}
SHEET = pd.DataFrame({"debt": [3.0, np.nan, 0, 2, 1], "owner": [False, False, True, False, True]})
LENDER = make_pipeline(SimpleImputer(), MultinomialNB()).fit(SHEET, KINDS)
VOTERS = KNeighborsClassifier(3).fit(COUNTS, KINDS)


def test_it_loads_with_its_values():
    result = standoff.load(PATH)
    pd.testing.assert_frame_equal(result.X, X)
    assert (result.threat, result.y.tolist()) == (THREAT, LABELS)
    # The walls of the cell of "home" are x = 2 and z = 3.
    assert_allclose(result.lower, [1.5, 2, 0], rtol=1e-4)
    assert_allclose(result.upper, [1.5, 2, np.inf], rtol=1e-4)
    assert_allclose(result.witness, [[2, 1], [1, 3], [np.nan, 0]], rtol=1e-4)
    assert result.label.tolist() == ["home", "north", None]
    assert result.witness_label[:2].tolist() == ["east", "home"]
    assert result.status.tolist() == ["closed", "closed", "fault"]
    assert result.evidence.tolist() == ["certificate", "certificate", "none"]


def test_its_proofs_still_hold():
    assert standoff.check(standoff.load(PATH), MODEL, strict=True) == (2, 0)


@pytest.mark.parametrize("name", JOBS)
def test_the_proofs_of_each_family_still_hold(name):
    (model, rows, _), result = JOBS[name], standoff.load(FOLDER / f"{name}.standoff")
    np.testing.assert_array_equal(result.X, rows)
    assert (result.lower > 0).all()
    assert standoff.check(result, model, strict=True) == (len(rows), 0)


def test_blanks_stay_fixed_and_bools_move_as_numbers(tmp_path):
    result = standoff.load(FOLDER / "blanks-and-bools.standoff")
    assert result.threat.missing == np.inf
    assert np.isnan(result.witness.debt[1])
    assert (result.witness.owner % 1 != 0).any()
    standoff.save(result, path := tmp_path / "again.standoff")
    for stored in (result, standoff.load(path)):
        assert standoff.check(stored, LENDER, strict=True) == (5, 0)
    with pytest.raises(standoff.StandoffError, match="other rules for blanks and bools"):
        standoff.measure(LENDER, SHEET, threat=result.threat, checkpoint=path)


def test_a_checkpoint_that_means_the_same_goes_on(tmp_path):
    (model, rows, threat), path = JOBS["linear"], tmp_path / "run.standoff"
    path.write_bytes((FOLDER / "linear.standoff").read_bytes())
    stored = standoff.load(path)
    result = standoff.measure(model, rows, threat=threat, checkpoint=path)
    np.testing.assert_array_equal(result.seconds, stored.seconds)


def test_a_poisoning_still_holds():
    result = standoff.load(FOLDER / "poison.standoff")
    assert (result.upper.tolist(), result.witness[0][1].tolist()) == ([2], [1, 1])
    assert standoff.check(result, VOTERS, train=(COUNTS, KINDS), strict=True) == (1, 0)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("model", MODEL_FILES, ids=lambda path: path.stem)
def test_a_model_file_from_fit_opens_and_its_result_holds(model):
    words = ["check", str(model.with_suffix(".standoff")), str(model), "--strict"]
    done = CliRunner().invoke(main, words)
    assert done.exit_code == 0, done.output
    assert "Check passed" in done.output


def test_a_threat_file_gives_the_same_brackets(tmp_path):
    stored, again = standoff.load(FITTED / "logistic.standoff"), tmp_path / "again.standoff"
    stored.X.to_csv(rows := tmp_path / "rows.csv", index=False)
    words = ["measure", FITTED / "logistic.skops", rows, "--threat", FITTED / "rules.toml"]
    done = CliRunner().invoke(main, [*map(str, words), "-o", str(again)])
    assert done.exit_code == 0, done.output
    assert_allclose(standoff.load(again).lower, stored.lower, rtol=1e-4)


def test_a_network_that_had_no_bounds_still_has_its_witnesses():
    result = standoff.load(FOLDER / "network-unread.standoff")
    assert result.status.tolist() == ["unsupported"]
    assert standoff.check(result, nn.Sequential(NETWORK, nn.Softplus())).proved == 0


@pytest.mark.parametrize("name", ["network-linf", "neighbours"])
def test_a_result_with_no_bounds_is_still_held_to_its_model(name):
    result = standoff.load(FOLDER / f"{name}.standoff")
    renamed = replace(result._certificates, fingerprint="another")
    result = replace(result, lower=0 * result.lower, _certificates=renamed)
    with pytest.raises(standoff.StandoffError, match="measured on another model"):
        standoff.check(result, MODEL if name == "neighbours" else NETWORK)
