"""CatBoost with native categories, and a forest pipeline exported to ONNX, on the credit set-up."""

import numpy as np
import onnxruntime
from adult import ROWS, credit
from catboost import CatBoostClassifier
from harness import arguments, heading, line, timed
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import standoff


def report(name, model, data, forest=None):
    """Print one line. The time includes reading the model, but not compiling."""
    standoff.measure(model, data.X[:1], threat=data.threat)
    seconds, result = timed(lambda: standoff.measure(model, data.X, threat=data.threat))
    standoff.check(result, model)
    ratios = np.divide(result.lower, result.upper, np.ones(len(data.X)), where=~result.exact)
    same = "" if forest is None else f"{np.isclose(result.lower, forest.lower, 1e-4).mean():.1%}"
    exact, ratio = f"{result.exact.mean():.1%}", float(np.median(ratios))
    line(name, exact, ratio, 1000 * seconds / len(data.X), same)
    return result


def catboost(data):
    model = CatBoostClassifier(300, cat_features=data.texts, silent=True, allow_writing_files=False)
    report("CatBoost, 300 trees, native categories", model.fit(data.X_train, data.y_train), data)


def onnx(data):
    one_thread = onnxruntime.SessionOptions()
    one_thread.intra_op_num_threads = 1
    for name, numbers, depth in (
        ("Forest of 100 trees, depth 10", "passthrough", 10),
        ("The same, behind a scaler", StandardScaler(), 10),
        ("The same, fully grown, with no scaler", "passthrough", None),
    ):
        encoder = OneHotEncoder(handle_unknown="ignore")
        columns = make_column_transformer((numbers, data.numbers), (encoder, data.texts))
        model = make_pipeline(columns, RandomForestClassifier(max_depth=depth, random_state=0))
        forest = report(name, model.fit(data.X_train, data.y_train), data)
        proto = to_onnx(model, data.X_train[:1].astype(dict.fromkeys(data.numbers, np.float32)))
        report("Its export by skl2onnx", proto, data, forest)
        if depth is None:  # its votes are whole, so they can tie
            session = onnxruntime.InferenceSession(proto.SerializeToString(), one_thread)
            report("Its export, in a session on one thread", session, data, forest)


if __name__ == "__main__":
    given = arguments(__doc__, ["catboost", "onnx"], ROWS)
    heading("Model", "Exact", "Median lower / upper", "ms a row", "`lower` as the forest's")
    for name in given.sets:
        {"catboost": catboost, "onnx": onnx}[name](credit(given.data, given.rows))
