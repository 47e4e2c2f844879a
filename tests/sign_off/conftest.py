import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skops.io
from click.testing import CliRunner
from sklearn.linear_model import LogisticRegression

from standoff._cli import main


def line_at(edge):
    """Return a model that says "yes" where x > edge, so that a row's distance is |x - edge|."""
    model = LogisticRegression().fit(pd.DataFrame({"x": [-1.0, 1.0], "z": 0.0}), ["no", "yes"])
    model.coef_, model.intercept_ = np.array([[1.0, 0.0]]), np.array([-float(edge)])
    return model


@pytest.fixture
def model_at():
    return line_at


@pytest.fixture
def people():
    """At a budget of 1 and an edge of 0, all but C, G and the misclassified H are safe."""
    return pd.DataFrame(
        {
            "who": list("ABCDEFGH"),
            "x": [-4.0, -3.0, -0.5, -2.0, 3.0, 1.25, 0.25, -1.5],
            "z": [0.0, 1.0, 0.0, 1.0, 0.0, 1.0, 0.0, 1.0],
            "town": ["Ayr", "Ayr", "Bath", "Bath", "Ayr", "Bath", "Bath", "Cork"],
            "paid": ["no"] * 4 + ["yes"] * 4,
        }
    )


@pytest.fixture
def run(tmp_path, monkeypatch, people):
    monkeypatch.chdir(tmp_path)
    people.to_csv("test.csv", index=False)
    for name, edge in (("old", 0), ("new", 0.5)):
        skops.io.dump(line_at(edge), Path(f"{name}.skops"))
    return lambda command: CliRunner().invoke(main, shlex.split(command), catch_exceptions=False)
