"""Real worker processes, on loopback."""

import os
import signal
import socket
import threading
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from distributed import Client, LocalCluster
from torch import nn

import standoff
from standoff import StandoffError, measure
from standoff._cli import main
from standoff._core import registry
from standoff._run import cluster as clusters
from standoff.forms import Linear
from tests.networks.test_modules import assert_confirmed, ending, exported, images, made
from tests.run.families import NAMES, assert_same_brackets, job

LINE = np.linspace([0, 0], [1, 1], 40)
LOCAL = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}


@pytest.fixture(scope="module")
def client():
    with LocalCluster(n_workers=2, **LOCAL) as cluster, Client(cluster) as connected:
        yield connected


@pytest.mark.parametrize("name", NAMES)
def test_closed_brackets_equal_a_local_run(name, client):
    model, X, threat = job(name)
    expected = measure(model, X, threat=threat, timeout=None)
    shared = measure(model, X, threat=threat, timeout=None, client=client)
    assert_same_brackets(shared, expected, model)


def test_alternatives_equal_a_local_run(client):
    model, X, threat = job("trees")
    options = {"threat": threat, "timeout": None, "alternatives": 2}
    expected = measure(model, X, **options).alternatives.to_frame()
    assert expected.plan.max() == 2
    shared = measure(model, X, client=client, **options).alternatives.to_frame()
    assert shared[["plan", "changes", "status"]].equals(expected[["plan", "changes", "status"]])


def test_a_reader_from_a_script_travels_with_its_model(client, monkeypatch):
    class Total:
        def predict(self, rows):
            return rows.sum(axis=1) > 1.01

    monkeypatch.setitem(registry._READERS, Total, lambda _: Linear([1, 1], -1.01, [False, True]))
    result = measure(Total(), LINE, threat="l1", client=client)
    np.testing.assert_allclose(result.lower, abs(LINE.sum(axis=1) - 1.01), rtol=1e-6)


@pytest.mark.parametrize("as_onnx", [False, True])
def test_a_network_travels_and_its_checkpoint_knows_it(as_onnx, client, tmp_path):
    X, path = images(6, (1, 3, 3)), tmp_path / "run"
    module = made(lambda: ending(nn.Conv2d(1, 2, 2), nn.ReLU(), nn.MaxPool2d(2)), X)
    model, threat = (
        exported(module, X) if as_onnx else module,
        standoff.Threat("linf", bounds=(-9, 9)),
    )
    local = measure(model, X, threat=threat)
    shared = measure(model, X, threat=threat, client=client, checkpoint=path)
    assert_confirmed(shared, model, module)
    assert (shared.lower <= local.upper).all()
    np.testing.assert_allclose(shared.lower, local.lower, rtol=0.01)
    again = measure(model, X, threat=threat, checkpoint=path)
    assert again.seconds.tolist() == shared.seconds.tolist()
    module[-1].bias.data[0] += 1e-3
    with pytest.raises(StandoffError, match="model"):
        measure(exported(module, X) if as_onnx else module, X, threat=threat, checkpoint=path)


def test_the_command_line_saves_what_a_cluster_measured(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rows.csv").write_text("x,z,side\n0,0,left\n4,0,right\n")
    CliRunner().invoke(main, "fit knn rows.csv --label side -o model.skops")
    command = f"measure model.skops rows.csv --label side --scheduler {client.scheduler.address}"
    assert CliRunner().invoke(main, f"{command} -o run").exit_code == 0
    np.testing.assert_allclose(standoff.load("run").lower, [2, 2], rtol=1e-4)


def test_a_model_that_cannot_travel_is_named(client):
    lock = threading.Lock()
    with pytest.raises(StandoffError, match="cannot be pickled"):
        measure(lambda rows: rows[:, 0] > lock.locked(), LINE, client=client)


def test_a_file_that_a_worker_lacks_is_named(client, tmp_path):
    class Model:
        def __call__(self, rows):
            return rows[:, 0] > 0.5

        def __reduce__(self):
            return open, (str(tmp_path / "weights"),)

    with pytest.raises(StandoffError, match=r"A worker failed with FileNotFoundError.*weights"):
        measure(Model(), LINE, client=client)


@pytest.mark.parametrize("kills_all", [False, True])
def test_a_killed_worker_loses_no_row_and_each_gets_the_model_once(kills_all, client, tmp_path):
    class Diagonal:
        """It notes each process that unpacks it, and kills the first that meets a late row."""

        def __init__(self):
            self.folder = tmp_path

        def __setstate__(self, state):
            self.__dict__ = state
            with open(self.folder / "unpacked", "a") as log:
                print(os.getpid(), file=log)

        def __call__(self, rows):
            is_searched = len(rows) and not np.isin(rows, LINE).all()
            self.searches = getattr(self, "searches", 0) + is_searched
            if self.searches > 30 and not (self.folder / "killed").exists():
                (self.folder / "killed").touch()
                for process in (*others - {os.getpid()}, os.getpid()):
                    os.kill(process, signal.SIGKILL)
            return np.where(rows.sum(axis=1) > 1, "over", "under")

    client.wait_for_workers(2, timeout=120)
    others = set(client.run(os.getpid).values() if kills_all else ())
    result = measure(Diagonal(), LINE, queries=200, client=client)
    assert (tmp_path / "killed").exists()
    np.testing.assert_allclose(result.upper, abs(LINE.sum(axis=1) - 1) / 2**0.5, rtol=0.02)
    assert result.label.tolist() == ["under"] * 20 + ["over"] * 20
    unpacked = (tmp_path / "unpacked").read_text().split()
    assert 2 <= len(unpacked) == len(set(unpacked))
    left = client.run(lambda dask_worker: [n for n in dask_worker.plugins if "standoff" in n])
    assert not any(left.values())


def test_a_cluster_with_no_worker_or_no_scheduler_is_an_error(monkeypatch):
    model, X, _ = job("neighbours")
    monkeypatch.setattr(clusters, "_SECONDS_WITHOUT_WORKERS", 0.3)
    with LocalCluster(n_workers=0, **LOCAL) as cluster, Client(cluster) as idle:
        with pytest.raises(StandoffError, match="no worker"):
            measure(model, X, client=idle)
        idle.close()
        with pytest.raises(StandoffError, match="does not answer"):
            measure(model, X, client=idle)
    with pytest.raises(StandoffError, match=r"pass Client\(address\)"):
        measure(model, X, client="tcp://127.0.0.1:8786")


def test_an_unreachable_scheduler_is_an_error(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("standoff._cli.long_runs._SECONDS_TO_CONNECT", 0.3)
    Path("rows.csv").write_text("x,side\n0,left\n4,right\n")
    CliRunner().invoke(main, "fit knn rows.csv --label side -o model.skops")
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        done = CliRunner().invoke(
            main, f"measure model.skops rows.csv --label side --scheduler {address}"
        )
    assert done.exit_code == 2
    assert f"Cannot reach a Dask scheduler at '{address}'" in done.stderr
