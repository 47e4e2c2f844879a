"""The table of defences. Each entry returns None for a model or a threat that it does not suit."""

from collections.abc import Callable

from standoff._studies.hardening import adversarial_training, linear, prototypes, pruning
from standoff._studies.hardening.context import Context, Defence
from standoff._studies.hardening.networks import defence as networks
from standoff._studies.hardening.trees import recipe as trees

Offer = Callable[[Context], Defence | None]

# All that suit the model are tried, in this order.
SPECIFIC: tuple[Offer, ...] = (
    trees.defence,
    prototypes.defence,  # neighbours
    linear.defence,
    networks.by_intervals,
    networks.around_attacks,
)
# These suit more models, but are weak. They are tried only if none of the above helped.
GENERAL: tuple[Offer, ...] = (
    pruning.defence,  # neighbours, in any metric and with any vote
    adversarial_training.defence,
)
