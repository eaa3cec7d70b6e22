"""The schedule for matrix products and dense convolutions.

for each batch, band of rows and block of strips:    shared among threads, tile by tile
    pack the block, unless it was packed when compiling
    for each tile of rows, widened first if they are narrow, and each strip of one or a few panels:
        for each panel: sum the tile in registers, prefetching the next block
        apply the fused ops to the strip and store it, prefetching for the next tile
"""

from __future__ import annotations

import functools
import math
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from tenon.backends.cpu.emit.frame import Frame
from tenon.backends.cpu.emit.notes import prepare_once
from tenon.backends.cpu.matmul.corrections import add_corrections
from tenon.backends.cpu.matmul.microkernel import Microkernel, Place, Prefetch, Rows
from tenon.backends.cpu.matmul.product import Product
from tenon.backends.cpu.matmul.staging import Staging
from tenon.backends.cpu.matmul.tiling import Tiling, cached_count, lead, typical
from tenon.backends.cpu.schedules import columns, maps, narrow_groups, strassen
from tenon.backends.cpu.schedules.rows import is_costly
from tenon.backends.expressions import indices
from tenon.ir import dims, nn
from tenon.ir.dims import Dim
from tenon.ir.weights.packed import StrassenWeights

_CHAINS, _WIDEST_STRIP = 4, 12
"""In vectors."""
_L2S_IN_L3 = 6
_LEAST_BAND_TILES = 8
_MANY_ROWS = 1024
_UNROLLED_RUN = 24


def schedule(frame: Frame) -> Dim:
    """Writes the kernel, and returns its cost in flops."""
    (contraction,) = frame.algorithm.contractions
    product = Product(frame, contraction)
    if product.packing is not None and product.dot is None and product.packing.width == 1 < frame.lanes:
        return maps.schedule(frame)  # too few columns to fill a vector, so vectors run along the depth
    # Rows are numbered along lines. One line holds them all, unless that would divide by a run-time size.
    axes = product.row_axes
    is_flat = all(isinstance(product.shape[axis], int) for axis in axes[1:]) or product.rows_are_evenly_spaced()
    is_flat = is_flat and not frame.by_lines
    line_axes, row_axes = ([], axes) if is_flat else (axes[:-1], axes[-1:])
    tiled = functools.partial(_write, product, product.tiling(product.size(row_axes)), line_axes, row_axes)
    if narrow_groups.fits(product):
        narrow_groups.write(product)
    elif isinstance(product.packing, StrassenWeights) and is_flat:
        strassen.write(product, tiled)
    elif product.packing is None and product.right_lies_in_rows() and (total := columns.find_total(frame)) is not None:
        # One row would read each packed element only once.
        margin = dims.minimum(1 - product.size(axes), product.columns - columns.SHORTEST_ROW)
        frame.code.choose(margin, lambda: columns.write(frame, total), tiled)
    else:
        tiled()
    return 2 * dims.product(product.shape) * product.depth + 16 * product.depth * product.columns


def _write(product: Product, tiling: Tiling, line_axes: list[int], row_axes: list[int]) -> None:
    frame, code, batch_axes = product.frame, product.code, product.contraction.batch
    microkernel = source_tile = product.microkernel(tiling)
    knobs = frame.knobs
    group = _panels_finished_together(product, tiling)
    strip = replace(tiling, vectors=group * tiling.vectors)
    sums = code.allocate(product.computed, strip.rows * strip.width)
    itemsize = np.dtype(product.computed if product.narrow_weights is None else product.narrow_weights).itemsize
    staging = Staging(product, microkernel, tiling.rows) if product.needs_staging(microkernel) else None
    if product.dot and not staging:
        microkernel = replace(microkernel, run=microkernel.run // product.dot.run, dot=product.dot)
    elif not staging:
        microkernel = _kept_rolled(microkernel)

    # A block of strips stays in the second cache while the rows pass by.
    strip_count, panel_size = dims.ceildiv(product.columns, strip.width), product.stored_depth * tiling.width
    strip_size, strip_bytes = group * panel_size, typical(product.depth) * strip.width * itemsize
    block_bytes = frame.target.l2_bytes // (2 if staging else 4)  # Rows are widened again for each block.
    per_block = cached_count(knobs, "block", block_bytes, strip_bytes, 1, strip_count)
    per_block = typical(strip_count) if frame.by_lines else per_block
    blocks = dims.ceildiv(strip_count, per_block)
    if isinstance(blocks, int):
        per_block = typical(dims.ceildiv(strip_count, blocks))
    memory = product.packed or frame.scratch(product.computed, per_block * strip_size)

    line = Rows(frame, product.size(row_axes), tiling.rows)
    tiles = code.let(product.size(line_axes) * line.count)
    # The groups of a convolution share each pixel's cache lines, so they take turns within a band.
    groups = product.size(batch_axes) if isinstance(product.node.op, nn.Conv) and product.packed else 1
    bands = 1 if blocks == groups == 1 else _count_bands(product, tiling, tiles, typical(groups))
    per_band = code.let(dims.ceildiv(tiles, bands))

    strips_outside = per_block > 1 and not staging and knobs.pick("strips_outside", 0, (1,), lambda on: 1 + on / 20)
    fetches_weights = product.packed is not None and lead(knobs, "weights", int(not _weights_stay_warm(product)), (1,))
    left_lead, result_lead = (tiling.rows * lead(knobs, name, 1, (2, 4)) for name in ("left", "result"))

    visits = product.size(batch_axes) * bands * blocks
    start, end = frame.share(visits * per_band)
    with code.loop(code.let(dims.ceildiv(end, per_band)), code.let(start // per_band), limit=visits) as visit:
        if groups == 1:
            batch, band, block = indices.unflatten(visit, [product.size(batch_axes), bands, blocks])
        else:
            band, batch, block = indices.unflatten(visit, [bands, groups, blocks])
        index = product.place(product.origin, batch_axes, batch)
        first_strip = code.let(block * per_block)
        is_even = strip_count % per_block == 0
        strips = per_block if is_even else code.let(dims.minimum(strip_count - first_strip, per_block))
        if product.packed is None:
            pack = functools.partial(product.pack, tiling, index, group * first_strip, group * strips, memory)
            prepare_once(frame, visit, pack)
        origin = code.let((batch * strip_count + first_strip) * strip_size) if product.packed else 0

        first_tile = code.let(band * per_band)
        low = code.let(first_tile + dims.maximum(start - visit * per_band, 0))
        high = code.let(dims.minimum(first_tile + dims.minimum(end - visit * per_band, per_band), tiles))
        with ExitStack() as loops:
            if strips_outside:
                number = loops.enter_context(code.loop(strips))
            tile = loops.enter_context(code.loop(high, low, limit=tiles))
            line_number, place = indices.unflatten(tile, [product.size(line_axes), line.count])
            first_row, height = line.tile(place)
            at_line = product.place(index, line_axes, line_number)
            rows = [product.place(at_line, row_axes, first_row + row) for row in range(tiling.rows)]
            if len(row_axes) > 1 and not staging and not product.rows_are_evenly_spaced():
                rows = [[frame.opaque(n) for n in at_row] for at_row in rows]
            if staging:
                with code.loop(height, limit=tiling.rows) as row:
                    staging.fill(row, product.place(at_line, row_axes, first_row + row))
            if strips_outside:
                following, turn = number + 1, tile - low
            else:
                number = loops.enter_context(code.loop(strips))
                following, turn = strips, (tile - low) * strips + number
            with code.loop(group) as panel:
                ahead = Prefetch(Place(memory, origin + following * strip_size), group * turn + panel, per_band)
                result = Place(sums, panel * tiling.width)

                def sum_tile(summing: Microkernel, height: int) -> None:
                    summing.sum(
                        height,
                        left=staging.rows(0) if staging else product.left_runs(rows),
                        panel=Place(memory, origin + number * strip_size + panel * panel_size),
                        result=result,
                        stride=strip.width,
                        prefetch=ahead if fetches_weights else None,
                    )
                    among_all = (batch * strip_count + first_strip + number) * group + panel
                    add_corrections(product, among_all, rows[:height], result, strip.width)

                product.for_panel(
                    staging.tile if staging else microkernel,
                    (first_strip + number) * group + panel,
                    lambda summing: line.for_height(height, functools.partial(sum_tile, summing)),
                )
            with code.loop(height, limit=tiling.rows) as row, frame.vectors.prefetching(row, result_lead):
                if left_lead:
                    later = product.place(at_line, row_axes, first_row + row + left_lead)
                    product.prefetch_left(source_tile, later, number, per_block)
                at_row = product.place(at_line, row_axes, first_row + row)
                product.finish_row(strip, at_row, first_strip + number, Place(sums, row * strip.width))


def _kept_rolled(tile: Microkernel) -> Microkernel:
    """LLVM would unroll the short runs of a first layer whole, reorder their sums, and run out of registers."""
    is_short = isinstance(tile.run, int) and 0 < tile.run <= _UNROLLED_RUN and len(tile.outer) > 0
    if not is_short or tile.frame.target.factor_lanes > 1:
        return tile
    unroll = max(n for n in range(1, tile.tiling.unroll + 1) if tile.run % n == 0)
    turns = tile.frame.unknown(typical(tile.run) // unroll)
    return replace(tile, tiling=replace(tile.tiling, unroll=unroll), run=turns * unroll)


def _panels_finished_together(product: Product, tiling: Tiling) -> int:
    """A function such as GELU is one long chain for each vector. Only many vectors in a row fill the units."""
    groups = [
        n for n in (2, 3, 4, 6) if product.columns % (n * tiling.width) == 0 and n * tiling.vectors <= _WIDEST_STRIP
    ]
    requantizes = product.frame.result_type.dtype.itemsize == 1 and product.frame.target.arch == "x86_64"
    is_chain = requantizes or any(is_costly(node) for node in product.frame.algorithm.block.nodes)
    panel_bytes = typical(product.depth) * tiling.width * product.dtype.itemsize
    cached = [n for n in groups if n * panel_bytes <= product.frame.target.l2_bytes // 4]
    enough = [n for n in groups if tiling.vectors < _CHAINS <= n * tiling.vectors]
    default = max([1, *cached, *enough[:1]]) if is_chain else 1
    return product.frame.knobs.pick("strip_panels", default, (1, *groups))


def _weights_stay_warm(product: Product) -> bool:
    """Whether one image or sequence reads the weights from the second cache so often that prefetching only costs."""
    weight_bytes = typical(product.depth * product.columns) * product.dtype.itemsize
    rows = math.prod(typical(product.shape[axis]) for axis in product.contraction.rows[1:])
    return weight_bytes <= product.frame.target.l2_bytes * 3 // 4 and rows >= _MANY_ROWS


def _count_bands(product: Product, tiling: Tiling, tiles: Dim, groups: int) -> Dim:
    """A band of rows stays in a cache while the blocks pass by. Threads take whole bands before they take blocks."""
    knobs, l2_bytes, itemsize = product.frame.knobs, product.frame.target.l2_bytes, product.dtype.itemsize
    # Each band reads all the weights again. That costs nothing while they stay in the last cache.
    weights_stay = (
        product.packed and typical(product.depth * product.columns) * groups * itemsize <= _L2S_IN_L3 * l2_bytes
    )
    band_bytes, depth = l2_bytes // 2 if weights_stay else 4 * l2_bytes, typical(product.depth_shape[-1])
    depth = depth if groups == 1 else groups * (depth + typical(product.columns))
    fitting = cached_count(knobs, "band", band_bytes, tiling.rows * depth * itemsize, _LEAST_BAND_TILES, tiles)
    fewest = knobs.pick("row_split", 1, (2, 4, 8), splits_work=True)
    return product.code.let(dims.maximum(dims.ceildiv(tiles, fitting), fewest))
