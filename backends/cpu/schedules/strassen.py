"""The schedule for a product with constant weights by one level of Strassen's algorithm: seven products for eight.

The left operand is cut into even and odd rows, the right into even and odd panels, and the depth into halves.

for each band of rows, and each pair of panels:    shared among threads
    add up the seven left factors, when the band changes
    for each of the seven products, and each tile of rows:
        sum the tile in registers, and meanwhile form a share of the next right factor
        after the last product: combine the seven, apply the fused ops, and store

Two rows share their rounding errors. So both are summed directly if one is not finite, or is far the larger.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from tvm import tirx

from tenon.backends.cpu.emit.code import Register
from tenon.backends.cpu.emit.fitting import absolute
from tenon.backends.cpu.emit.notes import prepare_once
from tenon.backends.cpu.emit.reductions import fold
from tenon.backends.cpu.emit.vectors import LINE_BYTES
from tenon.backends.cpu.matmul.microkernel import Microkernel, Place, Prefetch, Rows
from tenon.backends.cpu.matmul.product import Product
from tenon.backends.cpu.matmul.tiling import strassen_share, typical
from tenon.backends.expressions import indices
from tenon.ir import dims
from tenon.ir.dims import Dim

Terms = Mapping[int, int]
"""A sum: the sign of each of its terms. The first is positive."""

# Quarters are numbered 0 and 1 along the top, and 2 and 3 below.
_LEFT: Sequence[Terms] = ({2: 1, 3: 1}, {0: 1, 3: 1}, {0: 1}, {3: 1}, {0: 1, 1: 1}, {2: 1, 0: -1}, {1: 1, 3: -1})
_RIGHT = ((0, 0), (0, 3), (3, 1), (2, 0), (3, 3), (0, 1), (2, 3))
"""One quarter less another, or a quarter alone if it stands twice. With no signs to choose, one loop forms them all."""
_RESULT: Sequence[Terms] = ({1: 1, 3: 1, 4: 1, 6: 1}, {4: 1, 2: -1}, {0: 1, 3: 1}, {0: 1, 1: -1, 2: -1, 5: -1})
_PRODUCTS = len(_LEFT)

_FEWEST_ROWS = 40
_LEAST_GAIN = 0.985
_BAND_TILES = 12
_MOST_CONTRAST = 64
"""Of the terms that are mixed to those of the smaller row. Where all are alike it is 4."""
_LARGEST = 1e30


def write(product: Product, otherwise: Callable[[], None]) -> None:
    """`otherwise` writes the plain product, for a run with too few rows."""
    rows, sizes = product.size(product.row_axes), (typical(product.columns), typical(product.depth))
    tried = range(_FEWEST_ROWS, 1 if isinstance(rows, int) else dims.TYPICAL)
    too_few = sum(strassen_share(n, *sizes, product.frame.target) > _LEAST_GAIN for n in tried)
    product.code.choose(rows - _FEWEST_ROWS - too_few, lambda: _Strassen(product).write(), otherwise)


class _Strassen:
    def __init__(self, product: Product) -> None:
        self.product, self.frame, self.code, self.vectors = product, product.frame, product.code, product.vectors
        self.rows, self.half = product.size(product.row_axes), typical(product.depth) // 2
        self.pairs = dims.ceildiv(self.rows, 2)
        self.tiling = product.tiling(self.pairs, "halves_")
        self.width, self.quarter = self.tiling.width, self.half * self.tiling.width
        # Where the left factors leave the second cache anyway, a longer band reuses the right ones more.
        stays = _PRODUCTS * _BAND_TILES * self.tiling.rows * self.half * 4 <= self.frame.target.l2_bytes
        tiles = self.frame.knobs.pick("band_tiles", _BAND_TILES * (1 if stays else 2), (8, 12, 18, 24, 36))
        self.band = min(max(tiles * self.tiling.rows, _FEWEST_ROWS), dims.bounds(self.pairs)[1])
        # An odd number of lines spreads the rows over the cache's sets.
        per_line = LINE_BYTES // 4
        self.stride = (-(-self.half // per_line) // 2 * 2 + 1) * per_line
        self.lefts = self.frame.scratch(product.computed, _PRODUCTS * self.band * self.stride)
        self.rights = self.frame.scratch(product.computed, 2 * self.quarter)
        self.products = self.frame.scratch(product.computed, _PRODUCTS * self.band * self.width)
        self.is_direct = self.frame.scratch("uint8", self.band)

    def write(self) -> None:
        code, bands = self.code, Rows(self.frame, self.pairs, self.band)
        strips = dims.ceildiv(self.product.columns, 2 * self.width)
        sizes = (
            bands.heights if isinstance(self.pairs, int) else range(min(_FEWEST_ROWS // 2, self.band), self.band + 1)
        )
        start, end = self.frame.share(bands.count * strips)
        with code.loop(code.let(dims.ceildiv(end, strips)), code.let(start // strips), limit=bands.count) as band:
            first, count = bands.tile(band)
            prepare_once(self.frame, band, functools.partial(self.add_lefts, first, count))
            low = code.let(dims.maximum(start - band * strips, 0) * _PRODUCTS)
            high = code.let(dims.minimum(end - band * strips, strips) * _PRODUCTS)
            tiles = Rows(self.frame, count, self.tiling.rows, sizes)
            with code.loop(high, low, limit=strips * _PRODUCTS) as step, code.loop(tiles.count) as tile:
                self.multiply(step, tiles, tile)
                with code.when(code.equal(step % _PRODUCTS, _PRODUCTS - 1)):
                    top, height = tiles.tile(tile)
                    with code.loop(top + height, top, limit=self.band) as pair:
                        self.finish(first, pair, code.let(step // _PRODUCTS))

    def at_row(self, row: Dim) -> list[Dim]:
        return self.product.place(self.product.origin, self.product.row_axes, row)

    def rows_of(self, pair: Dim) -> list[list[Dim]]:
        """The last of an odd number is paired with itself."""
        return [self.at_row(self.code.let(row)) for row in (2 * pair, dims.minimum(2 * pair + 1, self.rows - 1))]

    def total(self, terms: Terms, read: Callable[[int], Register]) -> Register:
        (first, _), *others = terms.items()
        total = read(first)
        for term, sign in others:
            total = self.code.op(tirx.Add if sign > 0 else tirx.Sub, total, read(term))
        return total

    def add_lefts(self, first: Dim, count: Dim) -> None:
        code, vectors, product, lanes = self.code, self.vectors, self.product, self.frame.lanes
        with self.frame.flushing(), code.loop(count, limit=self.band) as pair:
            rows = self.rows_of(first + pair)
            sizes = {
                n: [code.variable(code.constant(0, "float32"), n) for _ in range(3)]
                for n in {lanes, self.half % lanes} - {0}
            }

            def add(k: Dim) -> None:
                depths = [indices.unflatten(k + half, product.depth_shape) for half in (0, self.half)]
                quarters = [product.left(row, depth) for row in rows for depth in depths]
                for number, terms in enumerate(_LEFT):
                    address = (number * self.band + pair) * self.stride + k
                    vectors.store(self.lefts, address, self.total(terms, quarters.__getitem__))
                weights = [vectors.load(product.companions[0], k + half) for half in (0, self.half)]
                inputs, (*own, mixed) = [absolute(code, x) for x in quarters], sizes[vectors.width]
                for number, x in enumerate(inputs):
                    own[number // 2].set(code.multiply_add(x, weights[number % 2], own[number // 2].value))
                mixed.set(code.multiply_add(self.added(inputs), self.added(weights), mixed.value))

            vectors.sweep(self.half, [lanes], add)
            even, odd, mixed = (self.across_lanes([total.value for total in each]) for each in zip(*sizes.values()))
            tests = [code.op(tirx.LE, mixed, code.op(tirx.Mul, own, _MOST_CONTRAST)) for own in (even, odd)]
            is_safe = code.op(tirx.And, code.op(tirx.And, *tests), code.op(tirx.LT, mixed, _LARGEST))
            vectors.store(self.is_direct, pair, code.convert(tirx.Cast, "uint8", code.op(tirx.Not, is_safe)))

    def added(self, values: Sequence[Register]) -> Register:
        return functools.reduce(functools.partial(self.code.op, tirx.Add), values)

    def across_lanes(self, pieces: list[Register]) -> Register:
        return fold(pieces, functools.partial(self.code.op, tirx.Add))

    def quarters(self, strip: Dim, number: Dim) -> list[Dim]:
        """Where the two of a right factor start. A panel holds one column of quarters."""
        places = [
            sum((pair[side] % 2 * 2 + pair[side] // 2) << 2 * n for n, pair in enumerate(_RIGHT)) for side in (0, 1)
        ]
        shift = Register(self.code.dim(2 * number), "int64")
        found = (self.code.op(tirx.BitwiseAnd, self.code.op(tirx.RShift, table, shift), 3) for table in places)
        return [self.code.let((4 * strip + self.code.as_dim(place, 0, 3)) * self.quarter) for place in found]

    def multiply(self, step: Dim, tiles: Rows, tile: Dim) -> None:
        """One tile of one product. The first tiles also form the next right factor, a little in each turn."""
        code, vectors, packed, lanes = self.code, self.vectors, self.product.packed, self.tiling.lanes
        assert packed is not None
        strip, number = (code.let(n) for n in indices.unflatten(step, [0, _PRODUCTS]))
        own, other = self.quarters(strip, number)
        right = code.either(code.equal(own, other), (packed, own), (self.rights, number % 2 * self.quarter))
        # After the last product, the table gives a quarter alone, which needs no forming.
        (added, taken), formed = self.quarters(strip, number + 1), code.let((number + 1) % 2 * self.quarter)
        depth = code.as_dim(code.select(code.equal(added, taken), 0, code.constant(self.half, "int64")), 0, self.half)
        turns = self.half // self.tiling.unroll

        def form(k: Dim) -> None:
            for offset in (k * self.width + n * lanes for n in range(self.tiling.vectors)):
                terms = (vectors.load_whole(packed, start + offset, lanes) for start in (added, taken))
                vectors.store_whole(self.rights, formed + offset, code.op(tirx.Sub, *terms), lanes)

        def form_one(turn: Dim) -> None:
            with code.when(code.less(turn, depth - tile * turns)):
                form(tile * turns + turn)

        top, height = tiles.tile(tile)
        first = self.frame.opaque(number * self.band + top)
        later, turn = Place(packed, 4 * (strip + 1) * self.quarter), code.let(number * tiles.count + tile)
        ahead = Prefetch(later, turn, code.let(dims.ceildiv(_PRODUCTS * tiles.count, 4)))
        tiles.for_height(
            height,
            functools.partial(
                Microkernel(self.frame, self.tiling, self.product.dtype, [], self.half).sum,
                left=lambda row, outer, k: vectors.load(self.lefts, (first + row) * self.stride + k),
                panel=Place(right, 0),
                result=Place(self.products, first * self.width),
                stride=self.width,
                prefetch=ahead,
                meanwhile=form_one,
            ),
        )
        done = code.let(dims.minimum(tiles.count * turns, depth))
        with code.when(code.equal(tile + 1, tiles.count)), code.loop(depth, done, limit=self.half) as k:
            form(k)

    def finish(self, first: Dim, pair: Dim, strip: Dim) -> None:
        code, vectors, product, lanes = self.code, self.vectors, self.product, self.tiling.lanes
        sums, packed = code.allocate(product.computed, 4 * self.width), product.packed
        assert packed is not None

        def combine() -> None:
            for place in range(0, self.width, lanes):
                starts = [(number * self.band + pair) * self.width + place for number in range(_PRODUCTS)]
                products = [vectors.load_whole(self.products, start, lanes) for start in starts]
                for number, terms in enumerate(_RESULT):
                    vectors.store_whole(
                        sums, number * self.width + place, self.total(terms, products.__getitem__), lanes
                    )

        def multiply_directly() -> None:
            both = product.microkernel(replace(self.tiling, unroll=1))
            with code.loop(self.frame.rolled(2)) as panel:
                both.sum(
                    2,
                    left=product.left_rows(self.rows_of(first + pair)),
                    panel=Place(packed, (2 * strip + panel) * 2 * self.quarter),
                    result=Place(sums, panel * self.width),
                    stride=2 * self.width,
                )

        code.branch(code.op(tirx.EQ, vectors.load(self.is_direct, pair), 0), combine, multiply_directly)
        top = code.let(2 * (first + pair))
        count = 2 if self.rows % 2 == 0 else code.let(dims.minimum(self.rows - top, 2))
        with code.loop(self.frame.rolled(count), limit=2) as row, vectors.prefetching(row, 2 * self.tiling.rows):
            wide = replace(self.tiling, vectors=2 * self.tiling.vectors)
            product.finish_row(wide, self.at_row(top + row), strip, Place(sums, row * wide.width))
