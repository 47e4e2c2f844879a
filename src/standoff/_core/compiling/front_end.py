"""From a kernel's bytecode to LLVM code, by the few of Numba's passes that plain loops need.

Numba decides every type and every operation. The classes here only spare it from working the same
thing out again, and write shorter code for the commonest steps. A kernel cannot allocate, so it has
no lists, closures or array expressions, and pays for no reference counts.
"""

import operator
from collections.abc import Callable
from copy import copy
from functools import cache
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import bytecode, callconv, cgutils, typing
from numba.core.callwrapper import PyCallWrapper
from numba.core.compiler import Flags
from numba.core.cpu import CPUContext
from numba.core.environment import Environment
from numba.core.funcdesc import PythonFunctionDescriptor, default_mangler
from numba.core.interpreter import Interpreter
from numba.core.ir_utils import build_definitions
from numba.core.lowering import Lower
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.ssa import reconstruct_ssa
from numba.core.targetconfig import ConfigStack
from numba.core.transforms import canonicalize_cfg
from numba.core.typed_passes import PreLowerStripPhis, type_inference_stage
from numba.extending import models, register_model

from standoff._core.compiling.back_end import NO_ADDRESSES, Unit

# The symbols of the function that Python calls, and of what Numba calls its environment.
WRAPPER, ENVIRONMENT = "standoff_entry", "standoff_environment"
_MOST_INLINED = 110  # statements of Numba's IR


class Lowered(NamedTuple):
    """A kernel for one list of types, with the fields that Numba's dispatchers read."""

    signature: Any
    fndesc: Any
    entry_point: Unit
    objectmode: bool = False


def lowered(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Lowered:
    target, identity = _target(), bytecode.FunctionIdentity.from_function(function)
    cpu_target.target_context.refresh()  # for the intrinsics of modules that are newly imported
    with _our_options():
        code = Interpreter(identity).interpret(bytecode.ByteCode(identity))
        code.blocks = canonicalize_cfg(code.blocks)
        code = reconstruct_ssa(code)
        code._definitions = build_definitions(code.blocks)
        typed = type_inference_stage(target.typing_context, target, code, arguments, None)
        code = PreLowerStripPhis()._strip_phi_nodes(code)
        code._definitions = build_definitions(code.blocks)
        described = PythonFunctionDescriptor.from_specialized_function(
            code, *typed[:3], mangler=_symbol, inline=False, noalias=False, abi_tags=()
        )
        unit = Unit(described.mangled_name)
        cpu_target.target_context.refresh()  # typing may have imported more of Numba
        with target.push_code_library(unit):
            _Lower(target, unit, described, code, metadata={}).lower()
    described.typemap = described.calltypes = None
    target.insert_user_function(unit, described, [unit])
    unit.is_inlined = sum(len(block.body) for block in code.blocks.values()) <= _MOST_INLINED
    if not unit.is_inlined:
        unit.start()
    return Lowered(typing.signature(typed.return_type, *arguments), described, unit)


def wrapped(kernel: Lowered) -> Unit:
    """Return a function that takes Python's objects, releases the GIL and calls the kernel."""
    target, unit = _target(), Unit(WRAPPER)
    module = unit.create_ir_module(WRAPPER)
    callee = target.declare_function(module, kernel.fndesc)
    with _our_options(), target.push_code_library(unit):
        environment = Environment.from_fndesc(kernel.fndesc)
        PyCallWrapper(target, module, callee, kernel.fndesc, environment, None, True).build()
    unit.text = str(module).replace(kernel.fndesc.llvm_cpython_wrapper_name, WRAPPER)
    # This has no loop, and optimising it would take seconds for a large struct. So the kernel is
    # compiled apart, even if other kernels inline it.
    apart = copy(kernel.entry_point)
    unit.callees |= dict.fromkeys([apart, rtsys.library])
    unit.is_optimised = unit.is_inlined = apart.is_inlined = False
    return unit


def _our_options() -> Any:
    """Numba's own functions are compiled with the options of their caller."""
    flags = Flags()
    flags.error_model, flags.nrt = "numpy", False
    return ConfigStack().enter(flags)


def _symbol(name: str, arguments: Any, *, abi_tags: Any = (), uid: int) -> str:
    """Leave out the types, since Numba would spell out every field of every struct."""
    return str(default_mangler(name, (), uid=uid))


@cache
def _target() -> Any:
    """Return a copy of Numba's settings for the CPU, which shares its tables of operations."""
    cpu_target.target_context.refresh()
    target, typer = object.__new__(_Target), object.__new__(_Typing)
    typer.__dict__ |= vars(cpu_target.typing_context)
    target.__dict__ |= vars(cpu_target.target_context)
    target.typing_context, target.enable_nrt = typer, False
    target.error_model = callconv.create_error_model("numpy", target)
    return target


class _Target(CPUContext):
    mangler = staticmethod(_symbol)

    def refresh(self) -> None:
        """Numba would go through all its registries at each use of an array."""

    def post_lowering(self, module: Any, library: Any) -> None:
        """Numba would link its runtime in."""

    def get_constant_generic(self, builder: Any, kind: Any, value: Any) -> Any:
        if isinstance(kind, types.Dispatcher):  # a call goes by its type alone
            return self.get_constant_null(kind)
        return super().get_constant_generic(builder, kind, value)

    def add_dynamic_addr(self, *_: Any, **__: Any) -> Any:
        raise TypeError(NO_ADDRESSES)

    def declare_env_global(self, module: Any, _: str) -> Any:
        found = module.globals.get(ENVIRONMENT)
        return found or ir.GlobalVariable(module, cgutils.voidptr_t, ENVIRONMENT)


class _Typing(typing.Context):
    def resolve_value_type(self, value: Any) -> Any:
        # Numba would first fail to type an operator as data, and word an error about it.
        found = self._lookup_global(value) if callable(value) else None
        return found if isinstance(found, _Builtin) else super().resolve_value_type(value)

    def _lookup_global(self, value: Any) -> Any:
        found = super()._lookup_global(value)
        return _builtin(found) if type(found) is types.Function else found


@cache
def _builtin(function: Any) -> Any:
    return _Builtin(function.templates)


class _Builtin(types.Function):
    """An operator or a function of Numba's, which tries its templates once for each signature."""

    def __init__(self, templates: Any) -> None:
        super().__init__(templates)
        self._known: dict[tuple[Any, ...], Any] = {}

    def get_call_type(self, context: Any, arguments: Any, keywords: Any) -> Any:
        if keywords:
            return super().get_call_type(context, arguments, keywords)
        if (given := tuple(arguments)) not in self._known:
            if _is_extreme(self, given):  # Numba would compile a function for each
                plain = [*map(types.unliteral, given)]
                self._known[given] = typing.signature(context.unify_types(*plain), *plain)
            else:
                self._known[given] = super().get_call_type(context, arguments, keywords)
        return self._known[given]


register_model(_Builtin)(models.OpaqueModel)


def _is_extreme(function: Any, arguments: tuple[Any, ...]) -> bool:
    numbers = all(isinstance(kind, types.Number | types.Boolean) for kind in arguments)
    return getattr(function, "typing_key", None) in (min, max) and len(arguments) > 1 and numbers


class _Lower(Lower):
    def lower_block(self, block: Any) -> None:
        self.pre_block(block)
        for step in block.body:
            self.loc = step.loc
            self.lower_inst(step)
        self.post_block(block)

    def alloca(self, name: str, kind: Any) -> Any:
        return cgutils.alloca_once(self.builder, self.context.get_value_type(kind), name=name)

    def lower_binop(self, kind: Any, step: Any, operation: Any) -> Any:
        context, signature = self.context, self.fndesc.calltypes[step]
        values = [*map(self._cast_var, (step.lhs, step.rhs), signature.args)]
        function = context.typing_context.resolve_value_type(operation)
        own = function.get_call_type(context.typing_context, signature.args, {})
        value = context.get_function(function, own)(self.builder, values)
        return context.cast(self.builder, value, signature.return_type, kind)

    def lower_getitem(self, kind: Any, step: Any, array: Any, index: Any, signature: Any) -> Any:
        if (address := self._element(array, index, signature)) is None:
            return super().lower_getitem(kind, step, array, index, signature)
        value = self.context.unpack_value(self.builder, signature.return_type, address)
        return self.context.cast(self.builder, value, signature.return_type, kind)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> None:
        if (address := self._element(array, index, signature)) is None:
            return super().lower_setitem(array, index, value, signature)
        given, element = signature.args[2], signature.args[0].dtype
        stored = self.context.cast(self.builder, self._cast_var(value, given), given, element)
        self.context.pack_value(self.builder, element, stored, address)

    def _element(self, array: Any, index: Any, signature: Any) -> Any:
        """Return the address of one number in a C-ordered array, or None for other indexing."""
        kind, index_kind = signature.args[:2]
        is_tuple = isinstance(index_kind, types.BaseTuple)
        axes = list(index_kind) if is_tuple else [index_kind]
        if not (
            type(kind) is types.Array
            and (kind.layout, kind.aligned, kind.ndim) == ("C", True, len(axes))
            and isinstance(kind.dtype, types.Number | types.Boolean)
            and all(isinstance(axis, types.Integer) for axis in axes)
            and not self.context.enable_boundscheck
        ):
            return None
        builder, fields = self.builder, self.context.data_model_manager[kind]
        whole, given = self._cast_var(array, kind), self._cast_var(index, index_kind)
        shape, offset = fields.get(builder, whole, "shape"), None
        for k, axis in enumerate(axes):
            own = builder.extract_value(given, k) if is_tuple else given
            own = self.context.cast(builder, own, axis, types.intp if axis.signed else types.uintp)
            length = builder.extract_value(shape, k)
            if axis.signed:
                from_end = builder.icmp_signed("<", own, own.type(0))
                own = builder.select(from_end, builder.add(own, length), own)
            offset = own if offset is None else builder.add(builder.mul(offset, length), own)
        return builder.gep(fields.get(builder, whole, "data"), [offset])

    def _lower_call_normal(self, function: Any, call: Any, signature: Any) -> Any:
        if not _is_extreme(function, signature.args):
            return super()._lower_call_normal(function, call, signature)
        from numba.cpython.builtins import do_minmax

        values = self.fold_call_args(function, signature, call.args, call.vararg, call.kws)
        is_better = operator.gt if function.typing_key is max else operator.lt
        return do_minmax(self.context, self.builder, signature.args, values, is_better)
