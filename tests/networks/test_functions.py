"""The facts that the relaxations and the checker both take on trust, held to PyTorch."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.nn import functional

from standoff._families.networks import functions as f

IN_PYTORCH = {
    f.RELU: torch.relu,
    f.SIGMOID: torch.sigmoid,
    f.TANH: torch.tanh,
    f.ERF: torch.erf,
    f.GELU: functional.gelu,
    f.TANH_GELU: lambda z: functional.gelu(z, approximate="tanh"),
    f.SILU: functional.silu,
    f.MISH: functional.mish,
    f.HARD_SWISH: functional.hardswish,
    f.SIGN: torch.sign,
    f.EXP: torch.exp,
    f.LOG: torch.log,
    f.SQUARE: torch.square,
    f.SQRT: torch.sqrt,
    f.RSQRT: torch.rsqrt,
    f.RECIPROCAL: torch.reciprocal,
    f.elu(1, 2.5, 1): lambda z: functional.elu(z, 2.5),
    f.elu(1, 0.25, 4): lambda z: functional.celu(z, 0.25),
    f.softplus(3): lambda z: functional.softplus(z, 1, 3),
    f.softplus(20): functional.softplus,
}
each_function = pytest.mark.parametrize("function", IN_PYTORCH, ids=lambda each: each.name)


def points(function):
    z = np.geomspace(1e-6, 30, 20_000).astype(np.float32).astype(float)
    return z if function.domain == "positive" else np.concatenate([-z[::-1], z])


def test_every_function_is_listed():
    assert {each for each in vars(f).values() if isinstance(each, f.Function)} <= set(IN_PYTORCH)


@each_function
def test_the_value_and_the_slope(function):
    z = torch.tensor(points(function), requires_grad=True)
    (values := IN_PYTORCH[function](z)).sum().backward()
    assert_allclose(function.value(points(function)), values.detach(), 1e-12, 1e-13)
    assert_allclose(function.slope(points(function)), z.grad, 1e-7, 1e-12)


@each_function
def test_the_slope_is_monotone_on_each_piece(function):
    z, poles = points(function), (0,) * (function.domain == "nonzero")
    for start, end in pairwise(
        [-np.inf, *sorted(function.kinks + function.inflections + poles), np.inf]
    ):
        changes = np.diff(function.slope(z[(start < z) & (z < end)]))
        assert (changes >= -1e-14).all() or (changes <= 1e-14).all()


@each_function
@pytest.mark.parametrize(("dtype", "unit"), [(torch.float32, 2.0**-24), (torch.float64, 2.0**-53)])
def test_pytorch_stays_within_half_of_the_allowance(function, dtype, unit):
    z, (constant, per_z, per_h) = points(function), function.errors
    exact, computed = function.value(z), IN_PYTORCH[function](torch.tensor(z, dtype=dtype)).numpy()
    assert (
        abs(computed - exact) <= unit / 2 * (constant + per_z * abs(z) + per_h * abs(exact))
    ).all()
