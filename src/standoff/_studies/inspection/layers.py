"""The layers of a network, each with its answer. Its reader lists those that it cannot read."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from standoff._core.errors import Unsupported
from standoff._families.hugging_face.answers import Classifier, whole
from standoff._families.networks.read.onnx_graph import describe, node_name
from standoff._families.networks.read.onnx_model import OnnxModel
from standoff._families.networks.read.runtime import Runtime
from standoff._families.onnx_ml.model import OnnxTable
from standoff._run.job import Job
from standoff._studies.inspection.answers import (
    ATTACKED,
    BOUNDED,
    EXACT,
    UNKNOWN,
    Answer,
    Step,
    attacked,
)

_KNOWN = Answer(BOUNDED, "standoff knows its operations.")
_NOT_REACHED = Answer(UNKNOWN, "The reading of the whole stopped.")


def layers_of(job: Job, answer: Answer) -> list[Step]:
    """Return nothing for a model that is no network, or one that is only called."""
    model: Any = job.subject.model
    if not isinstance(model, Runtime | OnnxTable) or isinstance(whole(model), Classifier):
        return []
    unread = _unread(job) if answer.word == ATTACKED else {}
    others = answer if answer.word != ATTACKED else _KNOWN if unread else _NOT_REACHED
    if isinstance(model, OnnxModel | OnnxTable):
        return list(_nodes(model, answer, unread, others))
    return list(_modules(model, unread, others))


def _unread(job: Job) -> dict[str, Answer]:
    """The job keeps only the words of the first obstacle, so the reader is asked again."""
    causes = defaultdict[str, list[str]](list)
    try:
        model = job.subject.model
        model.traced() if isinstance(model, Runtime) else job.subject.read()
    except Unsupported as obstacle:
        for name, cause in obstacle.places:
            causes[name].append(cause)
    return {name: attacked(", or ".join(own)) for name, own in causes.items()}


def _modules(model: Any, unread: dict[str, Answer], others: Answer) -> Iterator[Step]:
    """A module that holds others is listed only if its own `forward` is an obstacle."""
    for name, module in model.module.named_modules():
        if name in unread or (name and not any(True for _ in module.children())):
            yield Step(name or "forward", type(module).__name__, *unread.get(name, others), 1)


def _nodes(
    model: OnnxModel | OnnxTable, answer: Answer, unread: dict[str, Answer], others: Answer
) -> Iterator[Step]:
    """A graph may have thousands of nodes, so those that are read are counted by operator."""
    counts = Counter[tuple[str, str, Answer]]()
    graph = (model.session if isinstance(model, OnnxTable) else model).proto.graph
    for place, node in enumerate(graph.node):
        if (name := node_name(place, node)) in unread:
            counts[name, node.op_type, unread[name]] += 1
        elif node.op_type != "Constant":
            own = others
            if not unread and re.search(rf"{re.escape(describe(node))}\b", answer.reason):
                own = answer
            elif isinstance(model, OnnxTable) and model.graph_steps.reads(node):
                own = Answer(EXACT, "It is read from its parameters.")
            elif isinstance(model, OnnxTable) and answer.word == ATTACKED:
                own = _NOT_REACHED
            counts["", node.op_type, own] += 1
    for (name, operator, own), count in counts.items():
        yield Step(name, operator + f" ({count:,} nodes)" * (count > 1), *own, 1)
