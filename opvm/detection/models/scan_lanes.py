"""A vector of float32 for numba, which LLVM turns into whatever SIMD instructions the processor has.

Numba vectorises only innermost loops, and that keeps the scan's sums out of registers. Its cache does not notice a
change to this file: delete __pycache__ after one.
"""

# mypy: allow-untyped-calls, disable-error-code="import-untyped"

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
_FLOATS, _INTEGERS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)
_MAY_FUSE = ("contract",)  # a product and a sum, but nothing may be reordered
_LOWEST_POWER = -40.0  # as good as zero, and products of it stay clear of slow subnormal numbers
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest whole number in the lowest bits
_SERIES = (0.0013264728, 0.009671514, 0.055507336, 0.24022242, 0.693147, 1.0)  # 2 ** x within 1e-7 for |x| <= 0.5
_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic  # callers leave out the first argument


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


_LANES = _Lanes()


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        super().__init__(manager, kind, _FLOATS)


def _operation(result: Any, emit: Callable[..., Any], *given: Any) -> Any:
    """What numba wants of an intrinsic, from a function of LLVM's builder and the arguments."""
    return result(*given), lambda context, builder, signature, values: emit(builder, *values)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    return builder.bitcast(builder.gep(array.data, [values[1]]), _FLOATS.as_pointer())


@_intrinsic
def load(typing: Any, array: Any, start: Any) -> Any:
    """From a contiguous array, as if it were flat."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4)

    return _LANES(array, types.intp), emit


@_intrinsic
def store(typing: Any, array: Any, start: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values), align=4)

    return types.none(array, types.intp, _LANES), emit


@_intrinsic
def spread(typing: Any, number: Any) -> Any:
    """The same number in every lane."""

    def emit(builder: Any, number: Any) -> Any:
        first = builder.insert_element(_FLOATS(None), number, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, _INTEGERS(None))

    return _operation(_LANES, emit, types.float32)


@_intrinsic
def total(typing: Any, lanes: Any) -> Any:
    def emit(builder: Any, lanes: Any) -> Any:
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _FLOATS])
        add_up = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{LANES}f32")
        return builder.call(add_up, [ir.FloatType()(-0.0), lanes], fastmath=("reassoc",))

    return _operation(types.float32, emit, _LANES)


@_intrinsic
def exp2(typing: Any, power: Any) -> Any:
    """For powers up to 0. The C library's is a call for each lane."""

    def emit(builder: Any, power: Any) -> Any:
        lowest, rounder = _FLOATS(_LOWEST_POWER), _FLOATS(_ROUNDER)
        power = builder.select(builder.fcmp_ordered("<", power, lowest), lowest, power)
        whole = builder.fadd(power, rounder)
        part = builder.fsub(power, builder.fsub(whole, rounder))
        series = _FLOATS(_SERIES[0])
        for term in _SERIES[1:]:
            series = builder.fadd(builder.fmul(series, part, flags=_MAY_FUSE), _FLOATS(term), flags=_MAY_FUSE)
        exponent = builder.shl(builder.bitcast(whole, _INTEGERS), _INTEGERS(23))
        return builder.bitcast(builder.add(builder.bitcast(series, _INTEGERS), exponent), _FLOATS)

    return _operation(_LANES, emit, _LANES)


def _define(instruction: str, *operators: Any) -> None:
    @_intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        return _operation(
            _LANES, lambda builder, *values: getattr(builder, instruction)(*values, flags=_MAY_FUSE), left, right
        )

    for symbol in operators:
        overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == _LANES else None)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub)
_define("fmul", operator.mul)
