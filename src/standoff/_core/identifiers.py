"""How skl2onnx respells the name of a column, to make it the name of an input."""

import re


def identifier(name: str) -> str:
    spelled = re.sub(r"[^\w+]", "_", name)
    return f"_{spelled}" if re.match("[0-9]", spelled) else spelled
