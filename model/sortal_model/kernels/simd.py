"""The innermost loop of a matrix product, in LLVM's vector instructions. Only the build imports this.

From plain loops numba keeps the sums in memory, and never multiplies pairs of 16-bit numbers, so the LSTM takes
twice as long. The instructions are no processor's own: LLVM chooses those for the target.
"""

from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from sortal_model.kernels.networks import TILE_COLUMNS, TILE_ROWS, multiply_tile

_INT32 = ir.IntType(32)


def _emit(context: Any, code: Any, signature: Any, given: Any) -> None:
    inputs, panels, products = (
        context.make_array(kind)(context, code, array)
        for kind, array in zip(signature.args[:3], given[:3], strict=True)
    )
    first_row, panel = given[3:]
    index = first_row.type
    # Whole numbers go two inputs at a time, which one instruction multiplies and adds.
    is_whole = isinstance(signature.args[0].dtype, types.Integer)
    together = 2 if is_whole else 1

    def address(array: Any, row: Any, run: Any, length: int) -> Any:
        """Of a row's run of `length` numbers, as one vector."""
        place = code.add(code.mul(row, code.extract_value(array.shape, 1)), code.mul(run, index(length)))
        vector = ir.VectorType(array.data.type.pointee, length)
        return code.bitcast(code.gep(array.data, [place]), vector.as_pointer())

    def picked(vector: Any, places: Iterable[int]) -> Any:
        chosen = list(places)
        return code.shuffle_vector(vector, vector, ir.VectorType(_INT32, len(chosen))(chosen))

    def added(sums: Any, numbers: Any, weights: Any) -> Any:
        if not is_whole:
            return code.fadd(sums, code.fmul(numbers, weights, flags=["contract"]), flags=["contract"])
        wide = ir.VectorType(_INT32, 2 * TILE_COLUMNS)
        terms = code.mul(code.sext(numbers, wide), code.sext(weights, wide))
        return code.add(sums, code.add(*(picked(terms, range(odd, wide.count, 2)) for odd in (0, 1))))

    # A tile that reaches past the last row works that row out again.
    last = code.sub(code.extract_value(inputs.shape, 0), index(1))
    rows = [code.add(first_row, index(down)) for down in range(TILE_ROWS)]
    rows = [code.select(code.icmp_signed("<", row, last), row, last) for row in rows]
    floats = ir.VectorType(ir.FloatType(), TILE_COLUMNS)
    zeros = (ir.VectorType(_INT32, TILE_COLUMNS) if is_whole else floats)(None)
    tile = [cgutils.alloca_once_value(code, zeros) for _ in rows]
    with cgutils.for_range(code, code.udiv(code.extract_value(inputs.shape, 1), index(together))) as loop:
        weights = code.load(address(panels, panel, loop.index, together * TILE_COLUMNS), align=1)
        for row, sums in zip(rows, tile, strict=True):
            numbers = code.load(address(inputs, row, loop.index, together), align=1)
            code.store(
                added(code.load(sums), picked(numbers, [*range(together)] * TILE_COLUMNS), weights), sums
            )
    for row, sums in zip(rows, tile, strict=True):
        total = code.sitofp(code.load(sums), floats) if is_whole else code.load(sums)
        code.store(total, address(products, row, panel, TILE_COLUMNS), align=1)


def _typed(typing: Any, inputs: Any, panels: Any, products: Any, row: Any, panel: Any) -> tuple[Any, Any]:
    return types.void(inputs, panels, products, row, panel), _emit


def _implementation(inputs: Any, panels: Any, products: Any, row: Any, panel: Any) -> Callable[..., None]:
    tile = intrinsic(_typed)
    return lambda inputs, panels, products, row, panel: tile(inputs, panels, products, row, panel)


overload(multiply_tile, strict=False, inline="always")(_implementation)
