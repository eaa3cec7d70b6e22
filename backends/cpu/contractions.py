"""The schedule for matrix products and dense convolutions.

for each batch, band of rows and block of panels:    shared among threads, tile by tile
    pack the block, unless it was packed when compiling
    for each tile of rows:
        for each panel:
            sum the tile in registers, prefetching the next block
            apply the fused ops to it and store it, prefetching for the next tile
"""

from __future__ import annotations

import numpy as np

from tenon.backends.cpu import maps
from tenon.backends.cpu.frame import Frame
from tenon.backends.cpu.product import Product
from tenon.backends.cpu.tiles import Place, Prefetch, Rows
from tenon.backends.cpu.tiling import Tiling, typical
from tenon.backends.expressions import indices
from tenon.ir import dims
from tenon.ir.dims import Dim


def schedule(frame: Frame) -> Dim:
    """Writes the kernel, and returns its cost in flops."""
    (contraction,) = frame.algorithm.contractions
    product = Product(frame, contraction)
    if product.packing is not None and product.packing.width == 1 < frame.lanes:
        return maps.schedule(frame)  # too few columns to fill a vector, so vectors run along the depth
    # Rows are numbered along lines. One line holds them all, unless that would divide by a run-time size.
    axes = product.row_axes
    is_one_line = all(isinstance(product.shape[axis], int) for axis in axes[1:]) or product.rows_are_evenly_spaced()
    line_axes, row_axes = ([], axes) if is_one_line else (axes[:-1], axes[-1:])
    _write(product, product.default_tiling(product.size(row_axes)), line_axes, row_axes)
    return 2 * dims.product(product.shape) * product.depth + 16 * product.depth * product.columns


def _write(product: Product, tiling: Tiling, line_axes: list[int], row_axes: list[int]) -> None:
    frame, code, batch_axes = product.frame, product.code, product.contraction.batch
    register_tile = product.register_tile(tiling)
    sums = code.allocate(product.computed, tiling.rows * tiling.width)
    itemsize = np.dtype(product.computed).itemsize

    panel_count, panel_size = dims.ceildiv(product.columns, tiling.width), product.depth * tiling.width
    per_block = max(tiling.block_bytes // (typical(product.depth) * tiling.width * itemsize), 1)
    blocks = dims.ceildiv(panel_count, per_block)
    if isinstance(blocks, int):
        per_block = typical(dims.ceildiv(panel_count, blocks))
    memory = product.packed or frame.scratch(product.computed, per_block * panel_size)

    line = Rows(frame, product.size(row_axes), tiling.rows)
    tiles = code.let(product.size(line_axes) * line.count)
    tile_bytes = tiling.rows * typical(product.depth_shape[-1]) * itemsize
    bands = code.let(dims.ceildiv(tiles, max(tiling.band_bytes // tile_bytes, 1))) if blocks != 1 else 1
    per_band = code.let(dims.ceildiv(tiles, bands))

    visits = product.size(batch_axes) * bands * blocks
    start, end = frame.share(visits * per_band)
    with code.loop(code.let(dims.ceildiv(end, per_band)), code.let(start // per_band), limit=visits) as visit:
        batch, band, block = indices.unflatten(visit, [product.size(batch_axes), bands, blocks])
        index = product.place(product.origin, batch_axes, batch)
        first_panel = code.let(block * per_block)
        is_even = panel_count % per_block == 0
        panels = per_block if is_even else code.let(dims.minimum(panel_count - first_panel, per_block))
        if product.packed is None:
            product.pack(tiling, index, first_panel, panels, memory)
        origin = code.let((batch * panel_count + first_panel) * panel_size) if product.packed else 0

        first_tile = code.let(band * per_band)
        low = code.let(first_tile + dims.maximum(start - visit * per_band, 0))
        high = code.let(dims.minimum(first_tile + dims.minimum(end - visit * per_band, per_band), tiles))
        with code.loop(high, low, limit=tiles) as tile:
            line_number, place = indices.unflatten(tile, [product.size(line_axes), line.count])
            first_row, height = line.tile(place)
            at_line = product.place(index, line_axes, line_number)
            rows = [product.place(at_line, row_axes, first_row + row) for row in range(tiling.rows)]
            with code.loop(panels) as panel:
                ahead = Prefetch(origin + panels * panel_size, (tile - low) * panels + panel, per_band)
                line.for_height(
                    height,
                    lambda height: register_tile.sum(
                        height,
                        left=product.left_rows(rows),
                        panel=Place(memory, origin + panel * panel_size),
                        result=Place(sums, 0),
                        stride=tiling.width,
                        prefetch=ahead if product.packed else None,
                    ),
                )
                with code.loop(height, limit=tiling.rows) as row, frame.vectors.prefetching(row, tiling.rows):
                    later = product.place(at_line, row_axes, first_row + row + tiling.rows)
                    product.prefetch_left(register_tile, later, panel, per_block)
                    at_row = product.place(at_line, row_axes, first_row + row)
                    product.finish_row(tiling, at_row, first_panel + panel, Place(sums, row * tiling.width))
