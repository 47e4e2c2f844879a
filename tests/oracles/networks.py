"""The exact distance to a flip of a piecewise linear network, as mixed-integer programs for HiGHS.

A network is a list of steps: `(matrix, bias)`, "relu", or `("max", windows)`.
"""

import highspy
import numpy as np
from scipy import sparse

# On programs this small, HiGHS's heuristics take most of the time and change no optimum.
_HEURISTICS = ("feasibility_jump", "rins", "rens", "root_reduced_cost")
_OPTIONS = {"output_flag": False, "threads": 1, "mip_rel_gap": 1e-8, "mip_heuristic_effort": 0.0}
_OPTIONS |= {f"mip_heuristic_run_{name}": False for name in _HEURISTICS}


def steps_of_mlp(model):
    steps = []
    for weights, bias in zip(model.coefs_, model.intercepts_, strict=True):
        steps += [(weights.T.astype(float), bias.astype(float)), "relu"]
    if len(bias) == 1:
        return [*steps[:-1], (np.array([[0.0], [1.0]]), np.zeros(2))]
    return steps[:-1]


def steps_of_sequential(module, shape):
    """Read each linear layer off its answers to the unit vectors."""
    import torch

    steps, x = [], torch.zeros(1, *shape, dtype=torch.float64)
    with torch.no_grad():
        for layer in module:
            if isinstance(layer, torch.nn.ReLU):
                steps.append("relu")
            elif isinstance(layer, torch.nn.MaxPool2d):
                places = torch.arange(x.numel(), dtype=x.dtype).reshape(-1, 1, *x.shape[2:])
                windows = torch.nn.functional.unfold(places, layer.kernel_size, stride=layer.stride)
                steps.append(("max", windows.transpose(1, 2).flatten(0, 1).long().numpy()))
            else:
                bias = layer(torch.zeros_like(x)).flatten().numpy()
                units = torch.eye(x.numel(), dtype=x.dtype).reshape(-1, *x.shape[1:])
                steps.append(((layer(units).flatten(1).numpy() - bias).T, bias))
            x = layer(x)
    return steps


class _Program:
    def __init__(self):
        self.low, self.high, self.integer, self.rows = [], [], [], []

    def variable(self, low, high, integer=False):
        self.low.append(low), self.high.append(high), self.integer.append(integer)
        return len(self.low) - 1

    def require(self, low, terms, high):
        self.rows.append((low, list(terms), high))

    def largest(self, options):
        low, high = (max(ends[k] for k in options) for ends in (self.low, self.high))
        options = [k for k in set(options) if self.high[k] >= low]
        if len(options) == 1:
            return options[0]
        best, picks = self.variable(low, high), [self.variable(0, 1, True) for _ in options]
        self.require(1, [(pick, 1) for pick in picks], 1)
        for k, pick in zip(options, picks, strict=True):
            self.require(0, [(best, 1), (k, -1)], np.inf)
            self.require(
                -np.inf, [(best, 1), (k, -1), (pick, high - self.low[k])], high - self.low[k]
            )
        return best

    def through(self, steps, values):
        zero = self.variable(0, 0)
        for step in steps:
            if isinstance(step, str):
                values = [self.largest([k, zero]) for k in values]
            elif isinstance(step[0], str):
                values = [self.largest([values[k] for k in window]) for window in step[1]]
            else:
                ends, sums = np.array([self.low, self.high])[:, values], []
                for line, bias in zip(*step, strict=True):
                    low, high = np.sort(ends * line, axis=0).sum(axis=1) + bias
                    sums.append(self.variable(low - 1e-9, high + 1e-9))
                    self.require(-bias, [*zip(values, line, strict=True), (sums[-1], -1)], -bias)
                values = sums
        return values

    def least(self, objective, extra=()):
        rows = [*self.rows, *extra]
        cells = [(v, r, k) for r, (_, terms, _) in enumerate(rows) for k, v in terms if v]
        entries, *at = zip(*cells, strict=True)
        matrix = sparse.csr_array((entries, at), (len(rows), len(self.low)))
        highs, count = highspy.Highs(), len(self.low)
        for name, value in _OPTIONS.items():
            highs.setOptionValue(name, value)
        highs.addVars(count, self.low, self.high)
        highs.changeColsCost(count, np.arange(count), np.bincount(objective, minlength=count))
        highs.changeColsIntegrality(count, np.arange(count), np.array(self.integer, np.uint8))
        low, _, high = zip(*rows, strict=True)
        highs.addRows(len(rows), low, high, matrix.nnz, matrix.indptr, matrix.indices, matrix.data)
        highs.run()
        status = highs.modelStatusToString(highs.getModelStatus())
        assert status in ("Optimal", "Infeasible"), status
        return highs.getObjectiveValue() if status == "Optimal" else np.inf


def distance(
    steps, row, label, norm, low, high, most=np.inf, integer=False, scale=1.0, target=None
):
    """Return the least perturbation, up to `most`, that makes another class tie with the label."""
    p, scale = _Program(), np.broadcast_to(scale, len(row))
    if norm != "l0":
        low, high = np.maximum(low, row - most * scale), np.minimum(high, row + most * scale)
    inputs = [p.variable(*ends[:3]) for ends in np.broadcast(low, high, integer, row)]
    shared = p.variable(0, most)
    costs = [shared if norm == "linf" else p.variable(0, most, norm == "l0") for _ in row]
    for k, cost, x, unit in zip(inputs, costs, row, scale, strict=True):
        unit = p.high[k] - p.low[k] if norm == "l0" else unit
        p.require(-np.inf, [(k, 1), (cost, -unit)], x)
        p.require(x, [(k, 1), (cost, unit)], np.inf)
    if norm == "l0":
        p.require(0, [(cost, 1) for cost in costs], most)
    scores = p.through(steps, inputs)

    def ahead(winner, others):
        return [(0, [(scores[winner], 1), (scores[k], -1)], np.inf) for k in others if k != winner]

    objective = sorted(set(costs))
    if target is not None:
        return p.least(objective, ahead(target, range(len(scores))))
    return min(p.least(objective, ahead(k, [label])) for k in range(len(scores)) if k != label)
