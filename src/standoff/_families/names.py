"""What to call a model in a report."""

from typing import Any

from standoff._core.errors import Unsupported
from standoff._families.hugging_face.answers import Classifier, whole
from standoff._families.networks.read.onnx_model import OnnxModel
from standoff._families.onnx_ml.model import OnnxTable
from standoff._families.trees.read.boosters import LabelledBooster
from standoff._preprocess.steps import flattened, unwrapped


def model_in_words(model: Any) -> str:
    """Name the classifier and the steps in front of it, but none of their numbers."""
    try:
        steps, classifier = unwrapped(model)
        preprocess = [type(step).__name__ for step in flattened(steps)]
    except Unsupported:
        preprocess, classifier = [], model
    return _name(classifier) + (f" behind {', '.join(preprocess)}" if preprocess else "")


def _name(classifier: Any) -> str:
    if isinstance(whole(classifier), Classifier):
        return f"Hugging Face {type(whole(classifier).pipeline.model).__name__}"
    if isinstance(classifier, OnnxModel):
        return "ONNX network"
    if isinstance(classifier, OnnxTable):
        return "ONNX pipeline"
    if isinstance(classifier, LabelledBooster):
        return {"xgboost": "XGBoost", "lightgbm": "LightGBM"}[classifier.library] + " booster"
    if type(classifier).__name__ == "TorchModule":  # importing it would load PyTorch
        module = classifier.module
        module = module.module if type(module).__name__ == "SeveralInputs" else module
        return f"PyTorch {type(module).__name__}"
    return type(classifier).__name__ if hasattr(classifier, "predict") else "black box"
