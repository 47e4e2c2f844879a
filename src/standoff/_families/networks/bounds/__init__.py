"""Bound propagation, which the solver and the checker share.

flat_network.py, region.py, specification.py    the network, the input set, the outputs to avoid
state.py               pre-activation bounds, and splits of them
crown.py               back-substitution; `batched_crown.py` runs sixteen at once, on `simd.py`
propagation.py         the pass over all the layers, and the max-pool relaxation
concave_envelope.py    a tighter relaxation for the L0, L1 and L2 norms and for patches
certificate.py         the format of a proof
gradients.py           forward and backward passes on the same arrays, for the attacks
"""
