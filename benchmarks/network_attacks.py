"""Witnesses for MNIST networks, beside foolbox's minimum-norm attacks at their default settings.

Both sides get the same rows and threads. standoff's proofs are left out, since foolbox has none.
"""

import warnings
from unittest import mock

import foolbox
import numpy as np
import torch
from foolbox import attacks
from harness import arguments, heading, line, timed
from mnist_networks import trained

import standoff
from standoff._solvers.network.ladder import Ladder

PEERS = {
    "linf": [attacks.LInfFMNAttack, attacks.LinfDeepFoolAttack],
    "l2": [attacks.L2FMNAttack, attacks.DDNAttack, attacks.L2DeepFoolAttack],
    "l1": [attacks.L1FMNAttack],
    "l0": [attacks.L0FMNAttack],
}
ORDERS = {"linf": np.inf, "l2": 2, "l1": 1, "l0": 0}


def sizes_by(attack, module, X, y, norm):
    model = foolbox.PyTorchModel(module, bounds=(0, 1), device="cpu")
    _, found, flips = attack(model, torch.from_numpy(X), torch.from_numpy(y), epsilons=None)
    changes = (found.detach().numpy() - X).reshape(len(X), -1)
    return np.where(flips, np.linalg.norm(changes, ORDERS[norm], axis=1), np.inf)


def witnessed(module, X, norm):
    with mock.patch.object(Ladder, "climb"):
        return standoff.measure(module, X, threat=standoff.Threat(norm, bounds=(0, 1))).upper


def main():
    given = arguments(__doc__, ["dense", "cnn"], 30)
    warnings.simplefilter("ignore")
    heading("network", "norm", "attack", "median", "seconds", "rows where ours is no larger")
    for name in given.sets:
        module, X, y = trained(given.data, name)
        X, y = X[: given.rows], y[: given.rows]
        module.requires_grad_(False)
        witnessed(module, X[:1], "l2")
        for norm, kinds in PEERS.items():
            seconds, ours = timed(lambda: witnessed(module, X, norm))  # noqa: B023
            line(name, norm, "standoff", np.median(ours), seconds, "")
            peers = {kind.__name__: kind() for kind in kinds}
            peers[kinds[0].__name__ + ", 1,000 steps"] = kinds[0](steps=1000)
            for label, attack in peers.items():
                seconds, sizes = timed(lambda: sizes_by(attack, module, X, y, norm))  # noqa: B023
                share = np.mean(ours <= sizes * (1 + 1e-4))
                line(name, norm, label, float(np.median(sizes)), seconds, f"{share:.0%}")


if __name__ == "__main__":
    main()
