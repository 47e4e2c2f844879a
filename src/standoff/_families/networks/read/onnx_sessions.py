"""onnxruntime's sessions: making one, and telling whether the rounding argument covers one."""

from contextlib import suppress
from typing import Any

from standoff._core.errors import StandoffError, Unsupported
from standoff._core.extras import extra

# Azure's provider runs no operator that we read. It is in onnxruntime's own default list.
_PLAIN_PROVIDERS = ("CPUExecutionProvider", "AzureExecutionProvider")
_BFLOAT16 = "mlas.enable_gemm_fastmath_arm64_bfloat16"


def new_session(proto: Any, also: str | None = None) -> Any:
    """Return a session on the CPU. `also` is an inner value to have as an output."""
    runtime, content = extra("onnxruntime", "onnx"), proto.SerializeToString()
    if also is not None:
        more = type(proto)()
        more.graph.output.add(name=also)
        content += more.SerializeToString()  # Protocol Buffers merges messages that are joined
    options = runtime.SessionOptions()
    options.log_severity_level = 4
    # Idle threads that spin would take the cores from the proofs.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        return runtime.InferenceSession(content, options, ["CPUExecutionProvider"])
    except Exception as error:
        raise StandoffError(
            f"onnxruntime cannot run the model ({str(error).strip()[:400]}). Export it again."
        ) from None


def proto_of(session: Any) -> Any:
    """Read the model that a session was made from."""
    onnx, content = extra("onnx", "onnx"), session._model_bytes
    try:
        return onnx.load_from_string(content) if content else onnx.load(session._model_path)
    except Exception as error:
        raise StandoffError(
            f"The session's model cannot be read again as ONNX ({error}). Make the session from "
            "a .onnx file that is still there, or from its bytes."
        ) from None


def require_plain_kernels(session: Any) -> None:
    """Raise `Unsupported` unless each layer is a sum of products in the graph's own dtype.

    On the CPU that holds at every level of optimisation, given the allowance for fused steps.
    """
    for provider in session.get_providers():
        if provider not in _PLAIN_PROVIDERS:
            raise Unsupported(f"the rounding of {provider}; for bounds, use CPUExecutionProvider")
    with suppress(RuntimeError):  # which is how it says that an entry is not set
        if session.get_session_options().get_session_config_entry(_BFLOAT16) == "1":
            raise Unsupported(f"products in bfloat16; for bounds, turn off {_BFLOAT16}")
