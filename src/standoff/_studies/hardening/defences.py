"""The table of defences. Each entry returns None for a model or a threat that it does not suit."""

from collections.abc import Callable

from standoff._studies.hardening import adversarial_training, pruning
from standoff._studies.hardening.context import Context, Defence

Offer = Callable[[Context], Defence | None]

# All that suit the model are tried, in this order.
SPECIFIC: tuple[Offer, ...] = (
    pruning.defence,  # neighbours
)
# These suit any model, but are slow and weak. They are tried only if none of the above helped.
GENERAL: tuple[Offer, ...] = (adversarial_training.defence,)
