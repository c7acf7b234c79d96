"""Portable vectors for compiled code.

A `Vector` is an LLVM vector, which LLVM lowers to whatever the CPU has: AVX-512, AVX2, NEON or plain
scalars. Arithmetic, bit and comparison operators work lane by lane and keep the element type; a
scalar on the right is broadcast. Each operation is exact IEEE or integer arithmetic, so the results
are the same on every CPU.
"""

import operator
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

Vector: TypeAlias = Any


class VectorType(types.Type):
    def __init__(self, dtype: Any, n_lanes: int) -> None:
        self.dtype, self.n_lanes = dtype, n_lanes
        super().__init__(name=f"Vector({dtype} x {n_lanes})")

    @property
    def is_float(self) -> bool:
        return isinstance(self.dtype, types.Float)

    @property
    def is_signed(self) -> bool:
        return bool(getattr(self.dtype, "signed", False))


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.n_lanes))


def _from_lanes(builder: Any, lanes: list[Any]) -> Any:
    vector = ir.Constant(ir.VectorType(lanes[0].type, len(lanes)), ir.Undefined)
    for index, lane in enumerate(lanes):
        vector = builder.insert_element(vector, lane, cgutils.int32_t(index))
    return vector


def _broadcast(context: Any, builder: Any, value: Any, given: Any, wanted: VectorType) -> Any:
    if isinstance(given, VectorType):
        return value
    single = _from_lanes(builder, [context.cast(builder, value, given, wanted.dtype)])
    first_lane = ir.Constant(ir.VectorType(cgutils.int32_t, wanted.n_lanes), None)
    return builder.shuffle_vector(single, single, first_lane)


def _compare(builder: Any, kind: VectorType, symbol: str, left: Any, right: Any) -> Any:
    if kind.is_float:
        return builder.fcmp_ordered(symbol, left, right)
    return (builder.icmp_signed if kind.is_signed else builder.icmp_unsigned)(symbol, left, right)


_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_ARITHMETIC = {  # operator: the instruction for integers, and for floats
    "add": ("add", "fadd"),
    "sub": ("sub", "fsub"),
    "mul": ("mul", "fmul"),
    "truediv": ("", "fdiv"),
    "and": ("and_", ""),
    "or": ("or_", ""),
    "xor": ("xor", ""),
    "lshift": ("shl", ""),
    "rshift": ("lshr", ""),  # always logical
}


def _define_operator(name: str, function: Any) -> None:
    class Template(AbstractTemplate):
        key = function

        def generic(self, args: Any, _keywords: Any) -> Any:
            left, right = args
            if isinstance(left, VectorType) and (right == left or isinstance(right, types.Number)):
                mask = VectorType(types.boolean, left.n_lanes)
                return (mask if name in _COMPARISONS else left)(left, right)
            return None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = signature.args[0]
        right = _broadcast(context, builder, args[1], signature.args[1], kind)
        if name in _COMPARISONS:
            return _compare(builder, kind, _COMPARISONS[name], args[0], right)
        return getattr(builder, _ARITHMETIC[name][kind.is_float])(args[0], right)

    infer_global(function)(Template)
    lower_builtin(function, VectorType, types.Any)(emit)


for _name in (*_COMPARISONS, *_ARITHMETIC):
    _define_operator(_name, getattr(operator, f"__{_name}__"))
for _name in _ARITHMETIC:
    _define_operator(_name, getattr(operator, f"__i{_name}__"))


def _address(context: Any, builder: Any, start: Any, index: Any, kind: VectorType) -> Any:
    return builder.bitcast(builder.gep(start, [index]), context.get_value_type(kind).as_pointer())


@intrinsic(prefer_literal=True)
def load(_typing: Any, start: Any, _index: Any, n_lanes: Any) -> Any:
    """`start[index : index + n_lanes]`"""
    kind = VectorType(start.dtype, n_lanes.literal_value)

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, args[0], args[1], kind), align=1)

    return kind(start, types.intp, n_lanes), emit


@intrinsic
def store(_typing: Any, start: Any, _index: Any, vector: Any) -> Any:
    """Write all lanes, from `start[index]` on."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, args[0], args[1], vector), align=1)
        return context.get_dummy_value()

    return (types.none(start, types.intp, vector), emit) if start.dtype == vector.dtype else None


@intrinsic(prefer_literal=True)
def gather(_typing: Any, start: Any, indices: Any, _first: Any, n_lanes: Any) -> Any:
    """`start[indices[first : first + n_lanes]]`, for unsigned indices."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        run = builder.gep(args[1], [args[2]])
        places = [builder.gep(run, [cgutils.intp_t(i)]) for i in range(n_lanes.literal_value)]
        offsets = [builder.zext(builder.load(place), cgutils.intp_t) for place in places]
        return _from_lanes(builder, [builder.load(builder.gep(args[0], [o])) for o in offsets])

    return VectorType(start.dtype, n_lanes.literal_value)(start, indices, types.intp, n_lanes), emit


@intrinsic(prefer_literal=True)
def splat(_typing: Any, value: Any, n_lanes: Any) -> Any:
    """One value in every lane."""
    kind = VectorType(types.unliteral(value), n_lanes.literal_value)

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return _broadcast(context, builder, args[0], kind.dtype, kind)

    return kind(kind.dtype, n_lanes), emit


@intrinsic(prefer_literal=True)
def first_lanes(_typing: Any, _count: Any, n_lanes: Any) -> Any:
    """A mask of the first `count` lanes, which guards the tail of a loop."""
    kind = VectorType(types.int32, n_lanes.literal_value)

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        positions = ir.Constant(context.get_value_type(kind), list(range(kind.n_lanes)))
        count = _broadcast(context, builder, args[0], types.intp, kind)
        return builder.icmp_signed("<", positions, count)

    return VectorType(types.boolean, kind.n_lanes)(types.intp, n_lanes), emit


@intrinsic
def permute(_typing: Any, vector: Any, order: Any) -> Any:
    """`vector[order]`, for 32-bit integer lanes."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        # LLVM has no portable shuffle whose order is a variable. Lane by lane gives the same result.
        if vector.n_lanes == 8 and "+avx2" in context.codegen().magic_tuple()[2]:
            shape = ir.FunctionType(args[0].type, [argument.type for argument in args])
            shuffle = cgutils.get_or_insert_function(builder.module, shape, "llvm.x86.avx2.permd")
            return builder.call(shuffle, args)
        places = [
            builder.extract_element(args[1], cgutils.int32_t(i)) for i in range(order.n_lanes)
        ]
        return _from_lanes(builder, [builder.extract_element(args[0], place) for place in places])

    return vector(vector, order), emit


@intrinsic
def where(_typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    """As `np.where`. One of the two choices may be a scalar."""
    kind = chosen if isinstance(chosen, VectorType) else otherwise

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        choices = [_broadcast(context, builder, args[i], signature.args[i], kind) for i in (1, 2)]
        return builder.select(args[0], *choices)

    return kind(mask, chosen, otherwise), emit


@intrinsic
def convert(_typing: Any, vector: Any, dtype: Any) -> Any:
    """Narrow or zero-extend integers, round or widen floats, or truncate floats to integers."""
    kind = VectorType(dtype.instance_type, vector.n_lanes)

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        if kind == vector:
            return args[0]
        widens = kind.dtype.bitwidth > getattr(vector.dtype, "bitwidth", 1)  # a mask has one bit
        if kind.is_float:
            change = builder.fpext if widens else builder.fptrunc
        else:
            change = (
                builder.fptosi if vector.is_float else builder.zext if widens else builder.trunc
            )
        return change(args[0], context.get_value_type(kind))

    return kind(vector, dtype), emit


@intrinsic
def view(_typing: Any, value: Any, dtype: Any) -> Any:
    """The bits of a vector or scalar, as another type of the same width."""
    kind = dtype.instance_type
    if isinstance(value, VectorType):
        kind = VectorType(kind, value.n_lanes)

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(kind))

    return kind(value, dtype), emit


@intrinsic
def lane(_typing: Any, vector: Any, _index: Any) -> Any:
    """One lane's value."""
    return vector.dtype(vector, types.intp), lambda _c, b, _s, args: b.extract_element(*args)


@intrinsic
def as_bits(_typing: Any, mask: Any) -> Any:
    """A mask as an integer, with lane 0 in the lowest bit."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.n_lanes)), cgutils.intp_t)

    return types.intp(mask), emit


def _pick(builder: Any, kind: VectorType, symbol: str, left: Any, right: Any) -> Any:
    if symbol == "+":
        return builder.add(left, right)
    return builder.select(_compare(builder, kind, symbol, left, right), left, right)


def _lanewise(symbol: str) -> Any:
    def combine(_typing: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            other = _broadcast(context, builder, args[1], right, left)
            return _pick(builder, left, symbol, args[0], other)

        return left(left, right), emit

    return intrinsic(combine)


def _across_lanes(symbol: str) -> Any:
    def fold(_typing: Any, vector: Any) -> Any:
        def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            value, n_lanes = args[0], vector.n_lanes
            for half in (n_lanes >> step for step in range(1, n_lanes.bit_length())):
                upper = [i ^ half for i in range(n_lanes)]
                order = ir.Constant(ir.VectorType(cgutils.int32_t, n_lanes), upper)
                moved = builder.shuffle_vector(value, value, order)
                value = _pick(builder, vector, symbol, value, moved)
            return builder.extract_element(value, cgutils.int32_t(0))

        return vector.dtype(vector), emit

    return intrinsic(fold)


minimum, maximum = _lanewise("<"), _lanewise(">")
smallest, largest = _across_lanes("<"), _across_lanes(">")
integer_sum = _across_lanes("+")


@intrinsic
def interleave(_typing: Any, first: Any, _second: Any) -> Any:
    """The lanes of two vectors by turns, as two vectors."""
    result, n_lanes = types.UniTuple(first, 2), first.n_lanes

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        turns = [i // 2 + i % 2 * n_lanes for i in range(2 * n_lanes)]
        kind = ir.VectorType(cgutils.int32_t, n_lanes)
        orders = ir.Constant(kind, turns[:n_lanes]), ir.Constant(kind, turns[n_lanes:])
        return context.make_tuple(
            builder, result, [builder.shuffle_vector(*args, o) for o in orders]
        )

    return result(first, first), emit
