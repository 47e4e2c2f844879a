"""From the networks of each library to one `Graph`.

`perceptron.py` reads an `MLPClassifier`. `models.py` wraps a PyTorch module or an ONNX model as a
`Runtime`, whose operations the `torch_*` and `onnx_*` modules pass to `builder.py`. `blocks.py`
writes normalisation, attention and recurrent layers in the builder's steps.
"""
