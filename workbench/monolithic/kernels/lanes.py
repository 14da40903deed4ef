"""Sixteen float32 values at a time, for numba.

LLVM's loop vectoriser is made for long loops; on 64 channels most of the time goes into entering and
leaving them. This gives kernels a vector type with the usual operators, which LLVM maps to the registers
that the processor has. The kernels that use it cache their code: clear ``__pycache__`` after a change here.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

# numba's own annotation counts the typing context among the arguments that a caller must pass.
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic

LANES = 16
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)


class LanesType(types.Type):
    """numba's name for a vector of `LANES` float32 values."""

    def __init__(self) -> None:
        super().__init__("Lanes")


_lanes = LanesType()
register_model(LanesType)(type("LanesModel", (models.PrimitiveModel,), {
    "__init__": lambda self, manager, kind: models.PrimitiveModel.__init__(self, manager, kind, _FLOATS)
}))  # fmt: skip


def _instruction(result: types.Type, emit: Callable[..., ir.Value], *kinds: types.Type) -> tuple[Any, Any]:
    """Signature and code of an operation on vectors; a number among its operands fills every lane."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, operands: Any) -> ir.Value:
        def spread(value: ir.Value, kind: types.Type) -> ir.Value:
            if kind == _lanes:
                return value
            number = context.cast(builder, value, kind, types.float32)
            first = builder.insert_element(_FLOATS(None), number, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, _INTEGERS(None))

        return emit(builder, *map(spread, operands, kinds))

    return result(*kinds), generate


def _call(builder: ir.IRBuilder, name: str, result: ir.Type, *operands: ir.Value) -> ir.Value:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, operands, fastmath=("reassoc", "nsz", "nnan"))


def _define_operator(symbols: tuple[Any, ...], name: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return _instruction(_lanes, lambda code, x, y: getattr(code, name)(x, y, flags=("contract",)), a, b)

    for symbol in symbols:
        overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if _lanes in (a, b) else None)


_define_operator((operator.add, operator.iadd), "fadd")
_define_operator((operator.sub,), "fsub")
_define_operator((operator.mul,), "fmul")
_define_operator((operator.truediv,), "fdiv")


@intrinsic
def pointer(_: Any, array: Any) -> Any:
    """The first item of a C-contiguous array, which the caller must keep alive."""
    return types.CPointer(array.dtype)(
        array
    ), lambda context, code, _, args: context.make_array(array)(context, code, args[0]).data


def _address(code: ir.IRBuilder, args: Any) -> ir.Value:
    return code.bitcast(code.gep(args[0], [args[1]]), _FLOATS.as_pointer())


@intrinsic
def load(_: Any, start: Any, offset: Any) -> Any:
    """The vector at `offset` items after a float32 pointer."""
    return _lanes(start, types.intp), lambda _, code, __, args: code.load(_address(code, args), align=4)


@intrinsic
def store(_: Any, start: Any, offset: Any, value: Any) -> Any:
    """Write a vector at `offset` items after a float32 pointer."""

    def generate(_: Any, code: ir.IRBuilder, __: Any, args: Any) -> None:
        code.store(args[2], _address(code, args), align=4)

    return types.void(start, types.intp, _lanes), generate


@intrinsic
def filled(_: Any, number: Any) -> Any:
    """`number` in every lane."""
    return _instruction(_lanes, lambda _, x: x, number)


@intrinsic
def total(_: Any, a: Any) -> Any:
    """The sum over the lanes."""

    def emit(code: ir.IRBuilder, x: ir.Value) -> ir.Value:
        # Halving by hand fixes the order of the sum, so every call site rounds alike.
        width = LANES
        while width := width // 2:
            halves = [ir.VectorType(ir.IntType(32), width)(list(range(s, s + width))) for s in (0, width)]
            x = code.fadd(*(code.shuffle_vector(x, x, half) for half in halves))
        return code.extract_element(x, ir.IntType(32)(0))

    return _instruction(types.float32, emit, a)


@intrinsic
def largest(_: Any, a: Any) -> Any:
    """The maximum over the lanes, none of which may be NaN."""
    return _instruction(
        types.float32, lambda code, x: _call(code, "vector.reduce.fmax", ir.FloatType(), x), a
    )


@intrinsic
def root(_: Any, a: Any) -> Any:
    """The square root of each lane."""
    return _instruction(_lanes, lambda code, x: _call(code, "sqrt", _FLOATS, x), a)


@intrinsic
def where_less(_: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
    """`yes` in the lanes where a < b, else `no`."""
    return _instruction(
        _lanes, lambda code, x, y, p, q: code.select(code.fcmp_ordered("<", x, y), p, q), a, b, yes, no
    )


@intrinsic
def exponential(_: Any, a: Any) -> Any:
    """exp of each lane to 1 part in 10^5, for arguments between -80 and 80."""

    def emit(code: ir.IRBuilder, x: ir.Value) -> ir.Value:
        x = code.fmul(x, _FLOATS(1.4426950408889634))
        whole = _call(code, "rint", _FLOATS, x)
        rest = code.fmul(code.fsub(x, whole), _FLOATS(0.6931471805599453))
        series = _FLOATS(1 / 120)
        for term in (1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
            series = code.fadd(
                code.fmul(series, rest, flags=("contract",)), _FLOATS(term), flags=("contract",)
            )
        power = code.shl(code.add(code.fptosi(whole, _INTEGERS), _INTEGERS(127)), _INTEGERS(23))
        return code.fmul(series, code.bitcast(power, _FLOATS))

    return _instruction(_lanes, emit, a)


@intrinsic
def totals(_: Any, vectors: Any) -> Any:
    """The sums of a tuple of up to `LANES` vectors, one in each lane, at a third of the cost of `total`."""

    def generate(_: Any, code: ir.IRBuilder, __: Any, args: Any) -> ir.Value:
        level = cgutils.unpack_tuple(code, args[0])
        for _ in range(LANES.bit_length() - 1):
            pairs = zip(level[::2], [*level[1::2], _FLOATS(None)], strict=False)
            picks = [_INTEGERS(list(range(first, 2 * LANES, 2))) for first in (0, 1)]
            level = [code.fadd(*(code.shuffle_vector(a, b, pick) for pick in picks)) for a, b in pairs]
        return level[0]

    return _lanes(vectors), generate


@intrinsic
def prefetch(_: Any, start: Any, offset: Any) -> Any:
    """Ask for the cache line at `offset` items after a pointer, without waiting for it."""

    def generate(_: Any, code: ir.IRBuilder, __: Any, args: Any) -> None:
        operands = [code.bitcast(_address(code, args), cgutils.voidptr_t), *map(ir.IntType(32), (0, 3, 1))]
        kind = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        code.call(cgutils.get_or_insert_function(code.module, kind, "llvm.prefetch.p0"), operands)

    return types.void(start, types.intp), generate
