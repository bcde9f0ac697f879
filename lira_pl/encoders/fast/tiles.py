"""A small matrix product in AVX-512 registers, for Numba kernels to call.

Numba does not keep a tile of sums in registers by itself, so the loop is given to it as LLVM code.
Its operands are 32-bit words. A word is one float32, or a pair of bfloat16 whose two products are
summed. The result is always float32.
"""

from collections.abc import Callable
from itertools import product
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

_LANES = 16  # Words in a register.
ROWS, COLUMNS = 8, 2 * _LANES  # Sixteen registers of sums are enough to keep the multipliers busy.

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
HAS_FLOATS, HAS_PAIRS = "+avx512f" in _FEATURES, "+avx512bf16" in _FEATURES
HAS_AMX = "+amx-bf16" in _FEATURES

binding.initialize_native_asmparser()  # LLVM needs it for the one line of assembly below.

_INDEX, _WORD = ir.IntType(64), ir.FloatType()
_VECTOR = ir.VectorType(_WORD, _LANES)


def _add_floats(builder: Any, total: Any, a: Any, b: Any) -> Any:
    return builder.fadd(total, builder.fmul(a, b, flags=["contract"]), flags=["contract"])


def _add_pairs(builder: Any, total: Any, a: Any, b: Any) -> Any:
    # LLVM's own name for this instruction has changed its types between versions.
    signature = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
    return builder.asm(signature, "vdpbf16ps $3, $2, $0", "=v,0,v,v", [total, a, b], False)


def _tile_product(add_product: Callable[..., Any]) -> Any:
    @intrinsic
    def multiply(typing: Any, out: Any, a: Any, b: Any, column: Any) -> Any:
        """Fills COLUMNS columns of out = a @ b. Each is C-contiguous, and `a` has ROWS rows."""

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            *arrays, column = arguments
            kinds = zip(signature.args, arrays, strict=False)
            out, a, b = (context.make_array(kind)(context, builder, one) for kind, one in kinds)

            def address(array: Any, row: Any, offset: Any, kind: Any) -> Any:
                start = builder.mul(row, builder.extract_value(array.shape, 1))
                word = builder.gep(array.data, [builder.add(start, offset)])
                return builder.bitcast(word, kind.as_pointer())

            def spread(word: Any) -> Any:
                first = builder.insert_element(_VECTOR(None), word, _INDEX(0))
                return builder.shuffle_vector(
                    first, first, ir.VectorType(ir.IntType(32), _LANES)(None)
                )

            offsets = [builder.add(column, _INDEX(lane)) for lane in range(0, COLUMNS, _LANES)]
            places = list(product(range(ROWS), range(len(offsets))))
            sums = {place: cgutils.alloca_once_value(builder, _VECTOR(None)) for place in places}
            with cgutils.for_range(builder, builder.extract_value(b.shape, 0)) as step:
                left = [address(a, _INDEX(row), step.index, _WORD) for row in range(ROWS)]
                right = [address(b, step.index, offset, _VECTOR) for offset in offsets]
                left = [spread(builder.load(word)) for word in left]
                right = [builder.load(vector, align=4) for vector in right]
                for (row, part), total in sums.items():
                    builder.store(
                        add_product(builder, builder.load(total), left[row], right[part]), total
                    )
            for (row, part), total in sums.items():
                target = address(out, _INDEX(row), offsets[part], _VECTOR)
                builder.store(builder.load(total), target, align=4)

        return types.void(out, a, b, types.int64), generate

    return multiply


multiply_floats = _tile_product(_add_floats)
# A kernel that names both must compile on a processor that could never run the second.
multiply_pairs = _tile_product(_add_pairs if HAS_PAIRS else _add_floats)
