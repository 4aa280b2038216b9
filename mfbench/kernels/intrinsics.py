"""LLVM implementations of the intrinsics that `simd` and `threads` declare and document.

Each function receives numba's typing context and the argument types, and returns the signature
and a function that emits the instructions. `compiler.resolve_intrinsic_type` finds it by name.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from mfbench.kernels.lanes import LANES

_INT32 = ir.IntType(32)


class SimdVectorType(types.Type):  # type: ignore[misc]
    """The numba type of `LANES` values of `dtype`."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"{dtype}x{LANES}")


class _SimdVectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector_type: SimdVectorType) -> None:
        element_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element_type, LANES))


register_model(SimdVectorType)(_SimdVectorModel)


def _emit_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Emit the pointer to `array[offset]`, where `args` starts with `array` and `offset`."""
    array_type = signature.args[0]
    if array_type.layout != "C":
        raise TypeError(f"kernels require C-contiguous arrays; got layout {array_type.layout!r}")
    return builder.gep(context.make_array(array_type)(context, builder, args[0]).data, [args[1]])


def _emit_vector_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    llvm_type = context.get_value_type(SimdVectorType(signature.args[0].dtype))
    return builder.bitcast(_emit_pointer(context, builder, signature, args), llvm_type.as_pointer())


def _emit_broadcast(
    context: Any, builder: Any, value: Any, value_type: Any, vector_type: SimdVectorType
) -> Any:
    """Broadcast a scalar `value` to every lane. Return a vector `value` unchanged."""
    if value_type == vector_type:
        return value
    scalar = context.cast(builder, value, value_type, vector_type.dtype)
    vector = builder.insert_element(context.get_value_type(vector_type)(None), scalar, _INT32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, LANES)(None))


def _emit_llvm_call(
    builder: Any, name: str, vector_type: SimdVectorType, return_type: Any, *args: Any
) -> Any:
    """Emit a call to the overload of the LLVM intrinsic `name` for `vector_type`."""
    full_name = f"llvm.{name}.v{LANES}f{vector_type.dtype.bitwidth}"
    function_type = ir.FunctionType(return_type, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, function_type, full_name)
    return builder.call(function, args, fastmath=("reassoc", "nsz"))


def load_scalar(_: Any, array: Any, offset: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_emit_pointer(context, builder, signature, args))

    return array.dtype(array, types.intp), emit_code


def store_scalar(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _emit_pointer(context, builder, signature, args))

    return types.void(array, types.intp, array.dtype), emit_code


def load_vector(_: Any, array: Any, offset: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_emit_vector_pointer(context, builder, signature, args), align=4)

    return SimdVectorType(array.dtype)(array, types.intp), emit_code


def store_vector(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _emit_vector_pointer(context, builder, signature, args), align=4)

    return types.void(array, types.intp, SimdVectorType(array.dtype)), emit_code


def _emit_shuffle(builder: Any, left: Any, right: Any, mask: list[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(_INT32, len(mask))(mask))


def _emit_concatenation(builder: Any, left: Any, right: Any) -> Any:
    return _emit_shuffle(builder, left, right, list(range(2 * left.type.count)))


def _emit_group_shuffle(builder: Any, left: Any, right: Any, group_mask: list[int]) -> Any:
    """Emit a shuffle that applies `group_mask` to each group of four lanes."""
    mask = [start + index for start in range(0, LANES, 4) for index in group_mask]
    return _emit_shuffle(builder, left, right, mask)


def gather_transposed(_: Any, array: Any, shift: Any, offsets: Any, start: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        base_pointer = _emit_pointer(context, builder, signature, args)
        offsets_pointer = context.make_array(offsets)(context, builder, args[2]).data
        segment_pointer_type = ir.VectorType(context.get_value_type(array.dtype), 4).as_pointer()
        segments = []
        for lane in range(LANES):
            index = builder.add(args[3], args[3].type(lane))
            offset = builder.load(builder.gep(offsets_pointer, [index]))
            pointer = builder.bitcast(builder.gep(base_pointer, [offset]), segment_pointer_type)
            segments.append(builder.load(pointer, align=4))
        rows = []
        for n in range(4):
            low_half = _emit_concatenation(builder, segments[n], segments[n + 4])
            high_half = _emit_concatenation(builder, segments[n + 8], segments[n + 12])
            rows.append(_emit_concatenation(builder, low_half, high_half))
        # Each group of four lanes holds a 4 x 4 matrix, which two rounds of shuffles transpose.
        columns = []
        for k in 0, 2:
            interleave_mask = [k, LANES + k, k + 1, LANES + k + 1]
            upper_rows = _emit_group_shuffle(builder, rows[0], rows[1], interleave_mask)
            lower_rows = _emit_group_shuffle(builder, rows[2], rows[3], interleave_mask)
            for n in 0, 2:
                merge_mask = [n, n + 1, LANES + n, LANES + n + 1]
                columns.append(_emit_group_shuffle(builder, upper_rows, lower_rows, merge_mask))
        return context.make_tuple(builder, signature.return_type, columns)

    return_type = types.UniTuple(SimdVectorType(array.dtype), 4)
    return return_type(array, types.intp, offsets, types.intp), emit_code


def prefetch(_: Any, array: Any, offset: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        element_pointer = _emit_pointer(context, builder, signature, args)
        pointer = builder.bitcast(element_pointer, cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        # The constants select a read access, maximum temporal locality and the data cache.
        builder.call(function, [pointer, _INT32(0), _INT32(3), _INT32(1)])

    return types.void(array, types.intp), emit_code


def make_zero_vector(_: Any, array: Any) -> Any:
    vector_type = SimdVectorType(array.dtype)

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.get_value_type(vector_type)(None)

    return vector_type(array), emit_code


def reduce_add(_: Any, vector: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element_type = args[0].type.element
        zero = element_type(0)
        return _emit_llvm_call(builder, "vector.reduce.fadd", vector, element_type, zero, args[0])

    return vector.dtype(vector), emit_code


def any_greater(_: Any, vector: Any, threshold: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bit_mask = builder.bitcast(builder.fcmp_unordered(">", *args), ir.IntType(LANES))
        return builder.icmp_unsigned("!=", bit_mask, bit_mask.type(0))

    return types.boolean(vector, vector), emit_code


def masked_rsqrt(_: Any, vector: Any, threshold: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        llvm_type = args[0].type
        square_root = _emit_llvm_call(builder, "sqrt", vector, llvm_type, args[0])
        reciprocal = builder.fdiv(llvm_type([1.0] * LANES), square_root)
        return builder.select(builder.fcmp_ordered("<=", *args), llvm_type(None), reciprocal)

    return vector(vector, vector), emit_code


def atomic_fetch_add(_: Any, counter: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        offset = context.get_constant(types.intp, 0)
        pointer = _emit_pointer(context, builder, signature, [args[0], offset])
        return builder.atomic_rmw("add", pointer, context.get_constant(types.int64, 1), "seq_cst")

    return types.int64(counter), emit_code


def atomic_load(_: Any, counters: Any, index: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(_emit_pointer(context, builder, signature, args), "seq_cst", 8)

    return types.int64(counters, types.intp), emit_code


def compare_and_increment(_: Any, counters: Any, index: Any, expected: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _emit_pointer(context, builder, signature, args)
        incremented = builder.add(args[2], args[2].type(1))
        return builder.extract_value(builder.cmpxchg(pointer, args[2], incremented, "seq_cst"), 1)

    return types.boolean(counters, types.intp, types.int64), emit_code


def _register_operator(operation: Any, instruction: str) -> None:
    """Define `operation` for two vectors, and for a scalar and a vector in that order.

    The result has the vector's precision.
    """

    def infer_result_type(left_type: Any, right_type: Any) -> Any:
        if not isinstance(right_type, SimdVectorType):
            return None
        if left_type == right_type or isinstance(left_type, types.Float):
            return right_type
        return None

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left_operand = _emit_broadcast(context, builder, args[0], *signature.args)
        return getattr(builder, instruction)(left_operand, args[1], flags=("contract",))

    type_callable(operation)(lambda _: infer_result_type)
    lower_builtin(operation, SimdVectorType, SimdVectorType)(emit_code)
    lower_builtin(operation, types.Float, SimdVectorType)(emit_code)


_register_operator(operator.add, "fadd")
_register_operator(operator.iadd, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.isub, "fsub")
_register_operator(operator.mul, "fmul")
_register_operator(operator.truediv, "fdiv")
