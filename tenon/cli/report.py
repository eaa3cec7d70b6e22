"""Results, on standard output."""

import json
import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

import tenon
from tenon.cli.text import printable, size

_UNLIMITED_WIDTH = 100_000


def line(text: str = "") -> None:
    print(printable(text), flush=True)


def table(rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> None:
    """Aligned columns. Cells are plain text, and wrap only on a terminal."""
    cells = [[Text(printable(str(cell))) for cell in row] for row in rows]
    grid = Table(box=None, show_header=bool(header), pad_edge=False)
    for title in header or [""] * max(map(len, cells), default=0):
        grid.add_column(title, overflow="fold")
    for row in cells:
        grid.add_row(*row)
    console = Console(width=None if sys.stdout and sys.stdout.isatty() else _UNLIMITED_WIDTH)
    with console.capture() as captured:
        console.print(grid)
    for text in captured.get().splitlines():
        print(text.rstrip())


def as_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def sizes(module: tenon.Module) -> str:
    code, weights = size(module.stats["code_bytes"]), size(module.stats["weight_bytes"])
    return f"{code} of code, {weights} of weights, an arena of {arena(module)}"


def arena(module: tenon.Module) -> str:
    caveat = "" if module.arena_formula.isdecimal() else " with each dynamic dim at 1"
    return size(module.stats["arena_bytes"]) + caveat
