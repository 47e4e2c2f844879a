"""Neural networks: the minimum adversarial perturbation of an MLP, a PyTorch module or ONNX model.

Gradient attacks give the upper bound. The lower bound is the largest radius at which a verification
query is proven: no input within the radius meets the *specification* of a flip, a disjunction of
conjunctions of halfspace constraints on the outputs. A query is answered by CROWN bound propagation
(Zhang et al. 2018), then by branch and bound over unstable neurons or inputs. Each subproblem is
bounded by alpha-beta-CROWN (Xu et al. 2021, Wang et al. 2021) or by the LP of the triangle
relaxation. Every bound allows for the rounding of the model's own forward pass.

There are two verifiers (`solve/verifiers.py`). Read in this order:

    graph.py, functions.py, form.py, read/    the layers, the decision rule, and the readers
    solve/solver.py, attack.py, radius_search.py    attacks, then queries at growing radii
    solve/properties.py, box_specification.py       VNN-LIB properties, by the same queries

  The graph engine, for any layer:
    slopes.py, engine/                   relaxations, and the search on batches
    graph_certificate.py, check/graph_*.py    its proof, and a replay that shares no bound code

  The compiled search, for dense layers, convolutions, pools, ReLU, sigmoid and tanh:
    flat_network.py, bounds/region.py, specification.py    the network, its inputs, what to avoid
    bounds/state.py, crown.py            pre-activation bounds, and back-substitution
    bounds/propagation.py, batched.py    the pass over all layers, and the max-pool relaxation
    bounds/concave_envelope.py           a tighter relaxation for L0, L1, L2 and patches
    bounds/hull_cuts.py, solve/cut_ascent.py    a tighter one for boxes, and its tuning
    solve/query.py, branch_and_bound.py  one verification query, and the tree for one disjunct
    solve/alpha_beta.py, linear_program.py    the two bounds on a subproblem
    flat_certificate.py, check/flat_*.py    its proof, and a replay that shares no bound code
"""
