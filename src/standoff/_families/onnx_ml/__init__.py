"""ONNX-ML: the graphs that skl2onnx and onnxmltools make of pipelines for tables.

This is no family of its own. A graph is cut in two: steps that make features of the columns, and a
head of trees or of dense layers. Those are read into the forms that scikit-learn's models get.

Read model.py, then read.py. steps.py has the first part of a graph, and heads.py the second, with
operators.py for its arrays and votes.py for its ties. inputs.py turns rows into the graph's inputs.
"""
