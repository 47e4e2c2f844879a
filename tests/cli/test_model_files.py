"""Pickles, and boosters as people save them."""

import gzip
import json
import os
import pickle
from functools import partial
from pathlib import Path

import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from click.testing import CliRunner
from sklearn.linear_model import LogisticRegression

import standoff
from standoff._cli import main

COMMANDS = [
    "measure m rows.csv --label y -o run",
    "check run m",
    "extract m rows.csv --label y --queries 200",
    "poison m rows.csv few.csv --label y --refits 2 --budget 1",
    "degrade m rows.csv rows.csv --label y --fraction 0.05 --refits 2",
    "harden m rows.csv --label y --budget 0.1 --rounds 1",
    "sanitize m rows.csv rows.csv --label y -o clean.joblib",
]
X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["net pay", "age"])
Y = (X.sum(axis=1) > 0).astype(int)


def run(command, code=0):
    done = CliRunner().invoke(main, command, catch_exceptions=False)
    assert done.exit_code == code, done.stderr
    return done.stdout if code == 0 else done.stderr


def uppers(model, options=""):
    rows = json.loads(run(f"measure {model} few.csv --label y --json {options}"))["rows"]
    return [row["upper"] for row in rows]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.assign(y=Y).to_csv("rows.csv", index=False)
    X.assign(y=Y)[:3].to_csv("few.csv", index=False)


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def pickled(protocol, model, name):
    Path(name).write_bytes(pickle.dumps(model, protocol))


SAVERS = [
    partial(pickled, 5),
    joblib.dump,
    *(partial(joblib.dump, compress=how) for how in (3, 9, "gzip", "bz2", "xz", "lzma")),
]


@pytest.mark.parametrize("save", SAVERS)
def test_a_pickle_runs_nothing_until_it_is_trusted(save):
    for name in ("m", "m.skops", "m.json"):
        save(Trap(), name)
        assert "--trust-pickle" in run(f"measure {name} few.csv", 2)
    assert not Path("sprung").exists()
    save(model := LogisticRegression().fit(X, Y), "m")
    assert uppers("m", "--trust-pickle") == standoff.measure(model, X[:3]).upper.tolist()


def test_every_command_that_loads_a_model_takes_the_flag():
    pickled(0, LogisticRegression().fit(X, Y), "m")
    for command in COMMANDS:
        assert "--trust-pickle" in run(command, 2)
        run(f"{command} --trust-pickle")
    assert isinstance(joblib.load("clean.joblib"), LogisticRegression)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pickle.dumps({"model": 1}), "holds a dict"),
        (b"cmy_own_steps\nCleaner\n.", "No module named 'my_own_steps'"),
        (pickle.dumps(LogisticRegression())[:-20], "cut short"),
        (pickle.dumps(LogisticRegression()), "not fitted"),
    ],
)
def test_a_bad_pickle_is_explained(content, message):
    Path("m.pkl").write_bytes(content)
    assert message in run("measure m.pkl few.csv --label y --trust-pickle", 2)


@pytest.mark.filterwarnings("ignore:.*UBJSON")
@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_boosters_as_people_save_them(library):
    if library == "xgboost":
        model = xgboost.XGBClassifier(n_estimators=3, n_jobs=1).fit(X, Y)
        booster, names = model.get_booster(), ["m.json", "m.ubj", "m.model", "m.pkl"]
        model.save_model("own.json")
        booster.dump_model("dump.json", dump_format="json")
    else:
        model = lightgbm.LGBMClassifier(n_estimators=3, n_jobs=1, verbose=-1).fit(X, Y)
        booster, names = model.booster_, ["m.txt", "m.pkl"]
        Path("own.json").write_text("\ufeff" + booster.model_to_string(), "utf-8", newline="\r\n")
        Path("dump.json").write_text(json.dumps(booster.dump_model()))
    for name in names:
        booster.save_model(name)
    Path("m.gz").write_bytes(gzip.compress(Path(names[0]).read_bytes()))
    joblib.dump(model, "m.joblib")
    pickled(4, booster, "raw")
    expected = pytest.approx(standoff.measure(model, X[:3]).upper)
    for name in (*names, "own.json", "m.gz", "m.joblib --trust-pickle", "raw --trust-pickle"):
        assert uppers(name) == expected, name
    assert "dump_model" in run("measure dump.json few.csv", 2)
