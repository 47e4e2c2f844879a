"""The recipes for a network. They need PyTorch, even for an `MLPClassifier`."""

from functools import partial
from importlib.util import find_spec

from sklearn.neural_network import MLPClassifier

from standoff._domains.followers import SpaceWithFollowers
from standoff._families.networks.form import Network
from standoff._preprocess.steps import innermost
from standoff._studies.hardening.context import Context, Defence, Recipe

_NAMES = {0.0: "adversarial training", 1.0: "interval training"}


def by_intervals(context: Context) -> Defence | None:
    """The cheapest step, and the easiest to prove, so it has the first claim on the time."""
    if not is_trainable(context):
        return None
    if obstacle := _obstacle(context):
        context.tell(f"No interval training, because of {obstacle}.")
    return None if obstacle else Defence(_recipe, (1.0,), 0)


def around_attacks(context: Context) -> Defence | None:
    """A recipe's strength is the size of its region around each attack, beside the threat's."""
    if not is_trainable(context):
        return None
    return Defence(_recipe, (0.0,) if _obstacle(context) else (0.3,), 0)


def _recipe(share: float) -> Recipe:
    from standoff._studies.hardening.networks.training import models

    name = _NAMES.get(share, f"interval training on {share:.0%} of the region (SABR)")
    return Recipe(lambda rounds: f"{name}, round {rounds}", partial(models, share), patience=None)


def is_trainable(context: Context) -> bool:
    is_network = context.training.is_module or type(innermost(context.plain)) is MLPClassifier
    if not is_network or context.subject.threat.norm not in ("linf", "l2", "l1", "l0"):
        return False
    if context.training.is_module and isinstance(context.subject.space, SpaceWithFollowers):
        return False
    return find_spec("torch") is not None and isinstance(context.form, Network)


def _obstacle(context: Context) -> str:
    from standoff._studies.hardening.networks.learners import obstacle_to_bounds

    return context.form.unproven or obstacle_to_bounds(context)
