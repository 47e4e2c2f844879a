"""Neural networks: the minimum adversarial perturbation of an MLP, a PyTorch module or ONNX model.

Gradient attacks give the upper bound. The lower bound is the largest radius at which a verification
query is proven: no input within the radius meets the *specification* of a flip, a disjunction of
conjunctions of halfspace constraints on the outputs. A query is answered by CROWN bound propagation
(Zhang et al. 2018), then by branch and bound over unstable neurons or inputs. Each subproblem is
bounded by alpha-beta-CROWN (Xu et al. 2021, Wang et al. 2021) or by the LP of the triangle
relaxation. Every bound allows for the rounding of the model's own forward pass.

Read in this order:

    graph.py, form.py          the layers, and the decision rule on their outputs
    read/                      from each library's model to a graph
    bounds/                    bound propagation, which the solver and the checker share
    solve/solver.py            attacks, then a radius search for each row
    solve/query.py             one verification query
    solve/properties.py        VNN-LIB properties, by the same queries
    check/checker.py           replays a certificate
"""
