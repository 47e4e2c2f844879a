"""A hardening context, for tests that run one recipe without the search around it."""

import numpy as np

from standoff._run.refits.training import Training
from standoff._studies.hardening.context import Context


def context_for(model, X, y, threat, budget, deadline=np.inf):
    training = Training(model.fit(X, y) if hasattr(model, "fit") else model, X, y, None, 0)
    return Context(
        training=training,
        subject=training.subject(threat),
        index=np.arange(len(y)),
        plain=model,
        budget=budget,
        class_weights=np.ones(len(training.classes)),
        rounds=12,
        deadline=deadline,
        settings={},
        tell=lambda line: None,
    )


def models_of(offer, context):
    """Return the models of the strongest recipe that is tried at first."""
    defence = offer(context)
    return defence.recipe(defence.strengths[-1]).models(context)
