"""`inspect`: what `measure` will prove about a model, and a draft of the threat to its data.

No class of model is listed here. Every answer comes from the `Job` that `measure` would make.

- `inspect.py`: the entry point, and the `Inspection` that it returns.
- `answers.py`: exact, bounded or attacked, from a job's form and rules.
- `steps.py`, `probes.py`: the parts of an estimator, and the reading of each by itself.
- `layers.py`: the layers of a PyTorch module, and the nodes of an ONNX graph.
- `draft.py`: the threat, from the columns (`columns.py`) and what ties them (`patterns.py`).
- `threat_file.py`: its spelling as TOML.
"""
