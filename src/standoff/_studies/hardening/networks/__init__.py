"""Certified training of a PyTorch module or an `MLPClassifier`.

The loss is the cross-entropy of the worst scores that interval bound propagation allows (Gowal and
others, 2018). SABR (Müller and others, 2023) propagates only a small region around an attack, which
costs less clean accuracy, and leaves more of the proof to `measure`'s branch and bound.

    defence.py      the recipes; the only file here that does not import PyTorch
    training.py     the loop and its schedule
    learners.py     either kind of model, as a module from a threat's coordinates to scores
    regions.py      the inputs that the threat allows around a minibatch
    intervals.py    the graph engine's interval bounds, with gradients for the weights
"""
