"""Reading a module by watching the operations that PyTorch's dispatcher runs for it.

That sees through functional calls, hooks, loops and subclasses. Any operation on a value that
depends on the input must be one that we know, so a branch on such a value is refused too.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from standoff._core.errors import Unsupported
from standoff._families.networks.graph import require_few_values
from standoff._families.networks.read import torch_operations
from standoff._families.networks.read.builder import Builder, Tensor
from standoff._families.networks.read.torch_outputs import scores_in

_MOVES = {
    *("_reshape_alias", "_unsafe_view", "alias", "cat", "clone", "constant_pad_nd", "detach"),
    *("expand", "flip", "index", "index_select", "permute", "repeat", "select", "slice"),
    *("squeeze", "stack", "t", "transpose", "unsqueeze", "view", "pixel_shuffle", "roll"),
    *("reflection_pad1d", "reflection_pad2d", "replication_pad1d", "replication_pad2d"),
    *("upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d"),
    *("split", "split_with_sizes", "unbind", "unsafe_split"),
}
_RECURRENT = {f"{k}{end}" for k in ("lstm", "gru", "rnn_tanh", "rnn_relu") for end in ("", "_cell")}
# On a GPU, the module's own call gives these to kernels whose rounding we do not know.
_ON_CPU_ONLY = {*_RECURRENT, "bmm", "baddbmm"}
_SHAPE_ONLY = {"empty_like", "full_like", "new_ones", "new_zeros", "ones_like", "zeros_like"}
# These read a tensor's values behind the dispatcher's back; the builders, if it is in a list.
_ESCAPES = {
    *("__array__", "__dlpack__", "__float__", "apply_", "data_ptr", "map2_", "map_", "numpy"),
    *("storage", "tolist", "untyped_storage"),
}
_BUILDERS = {"as_tensor", "asarray", "new", "new_tensor", "tensor"}
_ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"  # random only if it has dropout
_DENSE = ("addmm", "convolution", "mm", "mv")
_PRODUCTS = {*_DENSE, *_ON_CPU_ONLY, _ATTENTION}
_HEADS = {
    **{"softmax": "softmax", "log_softmax": "log_softmax", "sigmoid": "sigmoid"},
    **dict.fromkeys(_DENSE, "dense"),
}
# A probability is still one after these.
_KEEP_HEADS = {*_MOVES, "_to_copy", "clamp", "clamp_max", "clamp_min", "hardtanh"}
_UNITS = {torch.float32: 2.0**-24, torch.float64: 2.0**-53}
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


class Trace(TorchDispatchMode):
    """The module always runs to its end. The first thing that we cannot follow is kept.

    From there on nothing is read, but the operations that we do not know are still noted.
    """

    def __init__(self, module: torch.nn.Module, row: torch.Tensor, output: Any) -> None:
        super().__init__()
        self.dtype, self.fault, self._heads = row.dtype, "", dict[int, str]()
        is_compiled = any(map(_is_compiled, module.modules()))
        self.builder = Builder(row.numel(), _UNITS.get(row.dtype, 1.0), is_compiled)
        if row.dtype not in _UNITS:
            self.fault = f"a module that computes in {row.dtype}"
        # By `id`. The tensors are kept, so that no id is used twice. None is a value that was lost.
        self.values: dict[int, tuple[torch.Tensor, Tensor | None]] = {}
        self.values[id(row)] = row, Tensor(0, tuple(row.shape))
        self._memory = {id(row): row.detach()}  # where each value lay when it was made
        self._layers = [("", "")]  # the name and the class of each submodule that is running
        self._unread: list[tuple[str, str]] = []  # the name of a submodule, and a cause
        self._is_paused = False
        with _Escapes(self), self, self._following_layers(module):
            answer = scores_in(module(row), output)
        self._notice_rebinding([answer])
        if self.fault:
            self.builder.layers.clear()
        self.last_step = self._heads.get(id(answer), "")
        self.output = self.values.get(id(answer), (None, None))[1]

    def result(self) -> tuple[Builder, Tensor]:
        if self.fault or self.output is None:
            cause = self.fault or "an output that is constant, or has a changed view"
            # The layers of a compiled module are not followed.
            raise Unsupported(cause, places=() if self.builder.fuses else self._unread)
        return self.builder, self.output

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._is_paused:
            return func(*args, **kwargs)
        if _is_composite(func):
            # In inference mode, operations such as `linear` come whole.
            with self:
                return func._op_dk(_COMPOSITE, *args, **kwargs)
        name = func.overloadpacket.__name__ if func.namespace == "aten" else func.name()
        self._notice_rebinding(tree_leaves((args, kwargs)))
        varying = [part for part in tree_leaves((args, kwargs)) if id(part) in self.values]
        head = _HEADS.get(name.strip("_"), "")
        if len(varying) == 1 and name.rstrip("_") in _KEEP_HEADS:
            head = self._heads.get(id(varying[0]), "")
        if torch.Tag.nondeterministic_seeded in func.tags and not (
            name == _ATTENTION and not any(args[3:4])
        ):
            self.fault = self.fault or f"the PyTorch operation {name!r}, which is random"
        if not varying or name in _SHAPE_ONLY:
            if func._schema.is_mutable and self._sharing(args[0]):
                self.fault = self.fault or f"the PyTorch operation {name!r} on part of a value"
            return func(*args, **kwargs)
        values = self._tried(func, name, varying, args, kwargs)
        answer = func(*args, **kwargs)
        if func._schema.is_mutable:
            if id(args[0]) not in self.values or "out" in kwargs:
                self.fault = self.fault or f"the PyTorch operation {name!r} into a buffer"
            self.values |= {id(other): (other, None) for other in self._sharing(args[0])}
        return self._recorded(answer, values, head)

    def read_whole(self, func: Any, args: Any, kwargs: Any) -> Any:
        """Read a call as one block, and do not watch the operations that it is made of."""
        self._is_paused, leaves = True, tree_leaves((args, kwargs))
        try:
            self._notice_rebinding(leaves)
            if not (varying := [part for part in leaves if id(part) in self.values]):
                return func(*args, **kwargs)
            values = self._tried(func, func.__name__, varying, args, kwargs)
            return self._recorded(func(*args, **kwargs), values, "")
        finally:
            self._is_paused = False

    @contextmanager
    def _following_layers(self, module: torch.nn.Module) -> Iterator[None]:
        """Keep track of the running layer, so that a fault can name it."""

        def enter(name: str, part: torch.nn.Module, given: Any) -> None:
            self._layers.append((name, type(part).__name__))

        def leave(*_: Any) -> None:
            self._layers.pop()

        with ExitStack() as hooks:
            for name, part in module.named_modules():
                if name and not self.builder.fuses:
                    hooks.enter_context(part.register_forward_pre_hook(partial(enter, name)))
                    hooks.enter_context(part.register_forward_hook(leave, always_call=True))
            yield

    def _tried(self, func: Any, name: str, *given: Any) -> list[Tensor]:
        """Return the values that an operation makes, or keep the reason that it cannot be read."""
        layer, kind = self._layers[-1]
        if self.fault:
            if not _is_known(name):
                self._unread.append((layer, f"the PyTorch operation {name!r}"))
            return []
        try:
            return self._read(func, name, *given)
        except Unsupported as cause:
            self.fault = str(cause)
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError):
            self.fault = f"this use of the PyTorch operation {name!r}"
        self._unread.append((layer, self.fault))
        if layer and ";" not in self.fault:  # advice follows one
            self.fault += f", in the layer {layer!r} ({kind})"
        return []

    def _recorded(self, answer: Any, values: list[Tensor], head: str) -> Any:
        for part, value in zip_longest(tree_leaves(answer), values):
            if isinstance(part, torch.Tensor):
                known = value if value and value.size == part.numel() else None
                self.values[id(part)] = part, known and known._replace(shape=tuple(part.shape))
                self._heads[id(part)] = head
                if known and part.dtype != self.dtype:
                    self.fault = self.fault or f"a step in {part.dtype}, in a {self.dtype} module"
                if not self.fault:
                    self._memory[id(part)] = part.detach()
        return answer

    def _notice_rebinding(self, parts: list[Any]) -> None:
        """`x.data = y` and `as_subclass` give one tensor another's memory, with no operation."""
        for part in parts:
            if self.fault or not isinstance(part, torch.Tensor) or part.layout != torch.strided:
                continue
            if id(part) in self._memory:
                rebound = not part.is_set_to(self._memory[id(part)])
            else:
                rebound = any(torch._C._is_alias_of(part, own) for own in self._memory.values())
            if rebound:
                self.fault = "a tensor that is given the data of another"

    def _sharing(self, tensor: Any) -> list[torch.Tensor]:
        """Return the values that a write to this tensor may change."""
        if not isinstance(tensor, torch.Tensor):
            return []
        return [other for other, _ in self.values.values() if torch._C._is_alias_of(other, tensor)]

    def _read(
        self, func: Any, name: str, varying: list[Any], args: Any, kwargs: Any
    ) -> list[Tensor]:
        if any(self.values[id(part)][1] is None for part in varying):
            if name in _MOVES:
                return []
            raise Unsupported(f"the PyTorch operation {name!r} on indices, or on a changed view")
        # A module has its own gradients, so layers that will get no bound are not worth reading.
        require_few_values(self.builder.values)
        for part in varying:
            torch_operations.require_known_device(part.device, self.builder.fuses)
            if name in _ON_CPU_ONLY and part.device.type != "cpu":
                raise Unsupported(f"the rounding of {name!r} on a GPU; for bounds, use the CPU")
        if name in _MOVES:
            return self._moved(func, name, varying, args, kwargs)
        if name in _PRODUCTS:
            error = torch_operations.product_error(varying[0].device, self.dtype)
            self.builder.product_error = max(self.builder.product_error, error)
        given, named = tree_map(self._operand, (args, kwargs))
        if name in _RECURRENT:
            return torch_operations.recurrent(self.builder, name, *given, **named)
        if not _is_known(name):
            raise Unsupported(f"the PyTorch operation {name!r}")
        value = getattr(torch_operations.Operations(self.builder), name.strip("_"))(*given, **named)
        if name == "convolution":
            torch_operations.require_direct_convolution(*args)
        return [value]

    def _moved(
        self, func: Any, name: str, parts: list[Any], args: Any, kwargs: Any
    ) -> list[Tensor]:
        """Run the operation on the places of its inputs' entries."""
        if name == "constant_pad_nd" and any(args[2:]):
            raise Unsupported("padding with a value other than 0")
        parts = list(args[0]) if name in ("cat", "stack") else parts
        operands = [self.builder.tensor(self._operand(part)) for part in parts]
        if name in ("view", "_unsafe_view", "_reshape_alias"):
            return [self.builder.rearranged(operands, lambda places: places.reshape(args[1]))]
        # Upsampling takes only floats, and rounds its indices by their dtype.
        dtype = self.dtype if name.startswith("upsample") else torch.int64
        places = self.builder.numbered(operands)
        numbered = {
            id(v): torch.from_numpy(p).to(dtype) for v, p in zip(parts, places, strict=True)
        }
        given = tree_map(
            lambda a: numbered.get(id(a), a.cpu() if isinstance(a, torch.Tensor) else a), args
        )
        moved = tree_leaves(func(*given, **kwargs))
        return [self.builder.gathered(operands, part.long().numpy()) for part in moved]

    def _operand(self, part: Any) -> Any:
        if id(part) in self.values:
            return self.values[id(part)][1]
        is_tensor = isinstance(part, torch.Tensor)
        return np.array(part.detach().cpu().double().numpy()) if is_tensor else part


class _Escapes(TorchFunctionMode):
    def __init__(self, trace: Trace) -> None:
        self.trace = trace

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, given = getattr(func, "__name__", ""), [*args, *(kwargs or {}).values()]
        if name in _RECURRENT:
            return self.trace.read_whole(func, args, kwargs or {})
        if name in _BUILDERS:
            given = [part for part in given if not isinstance(part, torch.Tensor)]
        read = tree_leaves(given) if name in _ESCAPES or name in _BUILDERS else ()
        if any(id(part) in self.trace.values for part in read):
            self.trace.fault = self.trace.fault or f"a module that calls {name} on its values"
        return func(*args, **(kwargs or {}))


def _is_known(name: str) -> bool:
    has_method = hasattr(torch_operations.Operations, name.strip("_"))
    return has_method or name in _MOVES or name in _RECURRENT


def _is_composite(func: Any) -> bool:
    """Say whether PyTorch itself runs this operation as a sequence of others."""
    # Not the operation's own method, which also counts decompositions that only compilers use.
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    return (
        func.namespace == "aten"
        and has_kernel(func.name(), _COMPOSITE)
        and not has_kernel(func.name(), torch._C.DispatchKey.CPU)
    )


def _is_compiled(module: torch.nn.Module) -> bool:
    """Say whether the module's own call may fuse the steps that a trace sees one by one."""
    by_dynamo = hasattr(module, "_orig_mod") or getattr(module, "_compiled_call_impl", None)
    return isinstance(module, torch.jit.ScriptModule) or bool(by_dynamo)
