"""The modes, devices and kernels that a network runs under, and the clock of a run."""

import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

import standoff
from standoff._core.errors import Unsupported
from standoff._families.networks.read import torch_operations
from standoff._families.networks.read.torch_module import TorchModule
from tests.networks.test_commands import property_text
from tests.networks.test_modules import MODULES, Custom, ending, exported, images, made
from tests.oracles.promises import assert_certified

X = images()


def measured(model):
    result = standoff.measure(model, X, threat="linf", timeout=0.1, queries=10)
    assert_certified(result, model)
    assert (result.upper < 1).all()
    return result


def assert_only_attacked(model, named):
    result = measured(model)
    assert (list(result.lower), set(result.status)) == ([0, 0], {"unsupported"})
    assert named in result.note[0]


@pytest.mark.parametrize("name", ["pooled", "residual", "softmax"])
@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])
def test_a_mode_without_gradients_changes_nothing(name, mode):
    module = made(MODULES[name], X)
    decorated = Custom(mode()(lambda p, x: p.net(x)), net=module)
    with mode():
        inside = made(MODULES[name], X)
        results = [measured(module), measured(inside)]
    for result in (*results, measured(inside), measured(decorated)):
        assert (result.lower > 0).all(), result.note


def test_weights_from_inference_mode_still_give_gradients():
    with torch.inference_mode():
        module = made(lambda: ending(nn.Conv2d(2, 2, 3), nn.Softshrink(0.01)), X)
        assert_only_attacked(module, "softshrink")
    assert_only_attacked(module, "softshrink")


@pytest.mark.parametrize(
    "step", [lambda x: torch.from_numpy(np.sin(x.numpy())), lambda x: x.exp().mul_(2)]
)
def test_a_module_whose_gradients_fail_is_still_searched(step):
    result = standoff.measure(Custom(lambda p, x: step(x)), [[0.5, 0.0]], queries=200)
    assert result.upper[0] < 1


def test_autocast_gets_no_bound():
    module = made(MODULES["pooled"], X)
    with torch.autocast("cpu"):
        result = standoff.measure(module, X, timeout=0.1, queries=10)
    assert (result.lower == 0).all()
    assert "bfloat16" in result.note[0]


@contextmanager
def precision(name):
    torch.set_float32_matmul_precision(name)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision("highest")


def test_narrow_products_on_the_cpu_widen_the_allowance_wherever_they_are_set():
    def forward(p, x):
        with precision("medium"):
            return p.net(x)

    def product_error(module):
        return TorchModule(module, X.shape[1:]).traced()[0].product_error

    module = made(ending, X)
    assert product_error(module) == 0 < product_error(Custom(forward, net=module))
    with precision("high"):
        assert product_error(module) > 0 == product_error(module.double())


def test_a_gpu_is_covered_only_without_tf32_and_compiled_kernels(monkeypatch):
    cuda = torch.device("cuda")
    torch_operations.require_known_device(cuda, False)
    assert torch_operations.product_error(cuda, torch.float32) == 0
    for device, is_compiled in [(cuda, True), (torch.device("mps"), False)]:
        with pytest.raises(Unsupported, match="on the CPU"):
            torch_operations.require_known_device(device, is_compiled)
    with precision("high"), pytest.raises(Unsupported, match="TF32"):
        torch_operations.product_error(cuda, torch.float32)
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "1")
    with pytest.raises(Unsupported, match="TF32"):
        torch_operations.product_error(cuda, torch.float32)
    assert torch_operations.product_error(cuda, torch.float64) == 0


@pytest.mark.parametrize("kernel", ["Cudnn", "NnpackSpatial", "Winograd3x3Depthwise"])
def test_a_convolution_that_may_be_transformed_in_a_batch_gets_no_bound(monkeypatch, kernel):
    def select(x, *arguments):
        return SimpleNamespace(name=kernel if len(x) >= 16 else "Slow2d", value=0)

    monkeypatch.setattr(torch._C, "_select_conv_backend", select)
    assert_only_attacked(made(MODULES["pooled"], X), kernel)


def test_a_session_is_bounded_at_any_level_but_only_on_plain_cpu_kernels(monkeypatch):
    content = exported(made(MODULES["residual"], X), X).SerializeToString()
    options = onnxruntime.SessionOptions()
    for level in ("ORT_DISABLE_ALL", "ORT_ENABLE_ALL"):
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
        session = onnxruntime.InferenceSession(content, options)
        result = standoff.measure(session, X, timeout=0.1)
        assert (result.lower > 0).all()
    monkeypatch.setattr(session, "get_providers", lambda: ["CUDAExecutionProvider"])
    assert_only_attacked(session, "CUDAExecutionProvider")
    with pytest.raises(standoff.StandoffError):
        standoff.check(result, session)
    options.add_session_config_entry("mlas.enable_gemm_fastmath_arm64_bfloat16", "1")
    assert_only_attacked(onnxruntime.InferenceSession(content, options), "bfloat16")


WATCHED = """
import sys
from standoff._cli import main
from standoff._core import clock

def require_no_imports(before):
    late = {name.split(".")[0] for name in set(sys.modules) - before}
    assert not late & {"onnx", "onnxruntime", "pandas", "sklearn", "sympy", "torch"}, late

seen, read = [], clock.clock
clock.clock = lambda: seen.append(set(sys.modules)) or read()
main(["verify", "net.onnx", "p"], standalone_mode=False)
require_no_imports(seen[0])
assert not {"pandas", "sklearn", "scipy.stats"} & set(sys.modules)  # it has no use for them

import standoff, torch
from standoff._families.networks.solve.solver import NetworkSolver

def solve(self, task, solve=NetworkSolver.solve):
    before, found = set(sys.modules), solve(self, task)
    require_no_imports(before)
    return found

NetworkSolver.solve = solve
standoff.measure(torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Softshrink()), torch.eye(2))
"""


def test_no_library_is_imported_while_a_timeout_runs(tmp_path):
    onnx.save(exported(nn.Linear(2, 2), np.eye(2)), tmp_path / "net.onnx")
    (tmp_path / "p").write_text(property_text([0, 0], [1, 1], 2, "(assert (<= Y_0 -9))"))
    subprocess.run([sys.executable, "-c", WATCHED], cwd=tmp_path, check=True)
