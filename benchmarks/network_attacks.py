"""Witnesses for MNIST networks, beside foolbox's minimum-norm attacks.

Both sides get the same rows and threads. standoff's proofs are left out, since foolbox has none.
The set `cnn-slow` or `dense-slow` runs the attacks that take minutes; `cnn-slow-l2` is one norm.
"""

import warnings
from functools import partial
from unittest import mock

import foolbox
import numpy as np
import torch
from foolbox import attacks
from harness import arguments, fastest, heading, line, timed
from mnist_networks import trained

import standoff
from standoff._families.networks.solve.radius_search import RadiusSearch

QUICK = {
    "linf": [attacks.LInfFMNAttack(), attacks.LinfDeepFoolAttack()],
    "l2": [attacks.L2FMNAttack(), attacks.DDNAttack(), attacks.L2DeepFoolAttack()],
    "l1": [attacks.L1FMNAttack()],
    "l0": [attacks.L0FMNAttack()],
}
SLOW = {
    "linf": [attacks.LInfFMNAttack(steps=1000), attacks.LinfinityBrendelBethgeAttack()],
    "l2": [
        attacks.DDNAttack(steps=1000),
        attacks.L2BrendelBethgeAttack(),
        attacks.L2CarliniWagnerAttack(steps=1000),
    ],
    "l1": [
        attacks.L1FMNAttack(steps=1000),
        attacks.L1BrendelBethgeAttack(),
        attacks.EADAttack(steps=1000, decision_rule="L1"),
    ],
    "l0": [attacks.L0FMNAttack(steps=1000), attacks.L0BrendelBethgeAttack()],
}
ORDERS = {"linf": np.inf, "l2": 2, "l1": 1, "l0": 0}


def sizes_by(attack, module, X, y, norm):
    model, options = foolbox.PyTorchModel(module, bounds=(0, 1), device="cpu"), {}
    if "BrendelBethge" in type(attack).__name__:
        # It walks in from a flipped input, so it is given the nearest row of another class.
        apart = np.linalg.norm((X[:, None] - X).reshape(len(X), len(X), -1), axis=2)
        nearest = np.where(y[:, None] == y, np.inf, apart).argmin(axis=1)
        options["starting_points"] = torch.from_numpy(X[nearest])
    given = torch.from_numpy(X), torch.from_numpy(y)
    _, found, flips = attack(model, *given, epsilons=None, **options)
    changes = (found.detach().numpy() - X).reshape(len(X), -1)
    return np.where(flips, np.linalg.norm(changes, ORDERS[norm], axis=1), np.inf)


def witnessed(module, X, norm):
    with mock.patch.object(RadiusSearch, "run"):
        return standoff.measure(module, X, threat=standoff.Threat(norm, bounds=(0, 1))).upper


def main():
    given = arguments(__doc__, ["dense", "cnn"], 200)
    warnings.simplefilter("ignore")
    heading("network", "norm", "attack", "median", "seconds", "rows where ours is no larger")
    for chosen in given.sets:
        name, *slow = chosen.split("-")
        module, X, y = trained(given.data, name)
        X, y = X[: given.rows], y[: given.rows]
        module.requires_grad_(False)
        witnessed(module, X[:1], "l2")  # loads the kernels
        for norm in slow[1:] or ORDERS:
            peers = (SLOW if slow else QUICK)[norm]
            jobs = [partial(witnessed, module, X, norm)]
            jobs += [partial(sizes_by, attack, module, X, y, norm) for attack in peers]
            times, sizes = zip(*map(timed, jobs), strict=True)
            times = times if slow else fastest(*jobs, seconds=0)
            names = ["standoff", *(f"{type(peer).__name__}, {peer.steps} steps" for peer in peers)]
            for label, seconds, theirs in zip(names, times, sizes, strict=True):
                share = np.mean(sizes[0] <= theirs * (1 + 1e-4))
                line(name, norm, label, f"{np.median(theirs):.4g}", seconds, f"{share:.0%}")


if __name__ == "__main__":
    main()
