"""Raw pointers and single-instruction helpers for compiled code.

`pointer[i]` has no bounds check and no negative indexing, and a pointer is one register where an
array is seven. That makes the grower both faster and several times quicker to compile.
"""

from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# Casts. To a type checker, compiled code has only Python's own int.
signed: Any = np.int64
unsigned: Any = np.uint64

Pointer: TypeAlias = Any
Record: TypeAlias = Any  # one element of a structured array, passed by reference


def _is_plain_array(numba_type: Any) -> bool:
    return isinstance(numba_type, types.Array) and not isinstance(numba_type.dtype, types.Record)


@intrinsic
def pointer(_typing: Any, array: Any) -> Any:
    """The address of an array's first element."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return types.CPointer(array.dtype)(array), emit


@intrinsic
def pointers(_typing: Any, bundle: Any) -> Any:
    """The same named tuple, with a pointer in place of each array of numbers. None stays None."""
    if bundle == types.none:
        return bundle(bundle), lambda _c, _b, _s, args: args[0]
    members = [types.CPointer(kind.dtype) if _is_plain_array(kind) else kind for kind in bundle]
    result = types.BaseTuple.from_types(members, bundle.instance_class)

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        values = [
            context.make_array(kind)(context, builder, value).data
            if _is_plain_array(kind)
            else value
            for kind, value in zip(bundle, cgutils.unpack_tuple(builder, args[0]), strict=True)
        ]
        return context.make_tuple(builder, result, values)

    return result(bundle), emit


@intrinsic
def advance(_typing: Any, start: Any, _n_elements: Any) -> Any:
    """The pointer `n_elements` further on."""
    return start(start, types.intp), lambda _c, builder, _s, args: builder.gep(args[0], [args[1]])


@intrinsic
def retype(_typing: Any, start: Any, dtype: Any) -> Any:
    """The same address, read as another type."""
    result = types.CPointer(dtype.instance_type)

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(result))

    return result(start, dtype), emit


@intrinsic(prefer_literal=True)
def local_buffer(_typing: Any, dtype: Any, size: Any) -> Any:
    """Uninitialised stack space. LLVM keeps it in registers when every index is a constant."""

    def emit(context: Any, builder: Any, _signature: Any, _args: Any) -> Any:
        element = context.get_data_type(dtype.instance_type)
        with builder.goto_entry_block():
            space = builder.alloca(ir.ArrayType(element, size.literal_value))
        return builder.bitcast(space, element.as_pointer())

    return types.CPointer(dtype.instance_type)(dtype, size), emit


@intrinsic
def prefetch(_typing: Any, start: Any, _index: Any) -> Any:
    """Start loading an element into the cache. Any address is safe."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        address = builder.bitcast(builder.gep(args[0], [args[1]]), cgutils.voidptr_t)
        options = [cgutils.int32_t(value) for value in (0, 3, 1)]  # read, keep near, data
        shape = ir.FunctionType(ir.VoidType(), [address.type, *(o.type for o in options)])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(function, [address, *options])
        return context.get_dummy_value()

    return types.none(start, types.intp), emit


@intrinsic
def bit_length(_typing: Any, _value: Any) -> Any:
    """As `int.bit_length`, for a value that is not negative."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.sub(args[0].type(64), builder.ctlz(args[0], cgutils.false_bit))

    return types.int64(types.int64), emit


@intrinsic
def bit_count(_typing: Any, _value: Any) -> Any:
    """As `int.bit_count`, for a value that is not negative."""
    return types.int64(types.int64), lambda _c, builder, _s, args: builder.ctpop(args[0])


def frozen(array: np.ndarray) -> np.ndarray:
    """A contiguous read-only view, so that kernels see one type however the array arrived."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
