"""Witnesses for MNIST networks, beside the minimum-norm attacks of foolbox and adv-lib.

All get the same rows and threads. standoff's proofs are left out, since the others have none.
The set `cnn-slow` or `dense-slow` runs foolbox's attacks that take minutes, and `cnn-advlib` runs
adv-lib's; `cnn-slow-l2` is one norm. The set `robust` attacks two published networks at a budget.
"""

import warnings
from functools import partial
from unittest import mock

import foolbox
import numpy as np
import torch
from adv_lib.attacks import ddn, pdpgd, sigma_zero
from adv_lib.attacks.auto_pgd import minimal_apgd
from foolbox import attacks
from harness import arguments, fastest, heading, line, timed
from mnist_networks import trained

import standoff
from standoff._families.networks.solve.radius_search import RadiusSearch
from standoff._io.onnx_files import load_onnx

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
ADV_LIB = {
    "linf": [
        partial(minimal_apgd, norm=np.inf, max_eps=0.25, binary_search_steps=12),
        partial(pdpgd, norm=np.inf),
    ],
    "l2": [partial(ddn, steps=1000, levels=None), partial(pdpgd, norm=2)],
    "l1": [partial(pdpgd, norm=1)],
    "l0": [partial(sigma_zero), partial(pdpgd, norm=0)],
}
ROBUST = {"mnist_cnn_a_adv": ("mnist", 0.3), "cifar_cnn_a_mix": ("cifar", 2 / 255)}
ORDERS = {"linf": np.inf, "l2": 2, "l1": 1, "l0": 0}


def by_foolbox(attack, module, X, y):
    model, options = foolbox.PyTorchModel(module, bounds=(0, 1), device="cpu"), {}
    if "BrendelBethge" in type(attack).__name__:
        # It walks in from a flipped input, so it is given the nearest row of another class.
        apart = np.linalg.norm((X[:, None] - X).reshape(len(X), len(X), -1), axis=2)
        nearest = np.where(y[:, None] == y, np.inf, apart).argmin(axis=1)
        options["starting_points"] = torch.from_numpy(X[nearest])
    given = torch.from_numpy(X), torch.from_numpy(y)
    return attack(model, *given, epsilons=None, **options)[1]


def sizes_by(attack, module, X, y, norm):
    if isinstance(attack, partial):
        found = attack(module, torch.from_numpy(X), torch.from_numpy(y)).detach()
    else:
        found = by_foolbox(attack, module, X, y).detach()
    sizes = np.linalg.norm((found.numpy() - X).reshape(len(X), -1), ORDERS[norm], axis=1)
    return np.where(module(found).argmax(dim=1).numpy() != y, sizes, np.inf)


def name_of(attack):
    if isinstance(attack, partial):
        return f"adv-lib's {attack.func.__name__}"
    return f"{type(attack).__name__}, {attack.steps} steps"


def witnessed(model, X, norm, **options):
    with mock.patch.object(RadiusSearch, "run"), mock.patch.object(RadiusSearch, "screen"):
        threat = standoff.Threat(norm, bounds=(0, 1))
        return standoff.measure(model, X, threat=threat, **options).upper


def robust(folder, rows):
    heading("network", "budget", "right and not broken", "seconds")
    for name, (images, budget) in ROBUST.items():
        model, data = load_onnx(folder / f"{name}.onnx"), np.load(folder / f"{images}-200.npz")
        X, y = data["X"][:rows], data["y"][:rows]
        right = X[model.predict(X) == y]
        seconds, upper = timed(partial(witnessed, model, right, "linf", budget=budget, timeout=30))
        line(name, budget, f"{(upper > budget).sum() / len(X):.1%}", seconds)


def main():
    given = arguments(__doc__, ["dense", "cnn"], 200)
    warnings.simplefilter("ignore")
    for chosen in given.sets:
        if chosen == "robust":
            robust(given.data / "robust-networks", given.rows)
            continue
        heading("network", "norm", "attack", "median", "seconds", "rows where ours is no larger")
        name, *slow = chosen.split("-")
        module, X, y = trained(given.data, name)
        X, y = X[: given.rows], y[: given.rows]
        module.requires_grad_(False)
        witnessed(module, X[:1], "l2")  # loads the kernels
        for norm in slow[1:] or ORDERS:
            peers = ({"slow": SLOW, "advlib": ADV_LIB}[slow[0]] if slow else QUICK)[norm]
            jobs = [partial(witnessed, module, X, norm)]
            jobs += [partial(sizes_by, attack, module, X, y, norm) for attack in peers]
            times, sizes = zip(*map(timed, jobs), strict=True)
            times = times if slow else fastest(*jobs, seconds=0)
            names = ["standoff", *map(name_of, peers)]
            for label, seconds, theirs in zip(names, times, sizes, strict=True):
                share = np.mean(sizes[0] <= theirs * (1 + 1e-4))
                line(name, norm, label, f"{np.median(theirs):.4g}", seconds, f"{share:.0%}")


if __name__ == "__main__":
    main()
