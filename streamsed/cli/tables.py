"""Tables for people to read."""

from collections.abc import Iterable, Sequence
from itertools import islice

from streamsed.plumbing.escaping import printable

_PAGE_ROWS = 1000  # a table is laid out whole, so a long one goes out in parts
_UNLIMITED_WIDTH = 1000


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Table

    console = Console(width=_UNLIMITED_WIDTH, markup=False, emoji=False, highlight=False)
    rows, is_first = iter(rows), True
    while page := list(islice(rows, _PAGE_ROWS)):
        table = Table(*columns, box=None, pad_edge=False, show_header=is_first)
        for row in page:
            table.add_row(*("" if cell is None else printable(str(cell)) for cell in row))
        with console.capture() as captured:
            console.print(table)
        print("\n".join(line.rstrip() for line in captured.get().splitlines()))
        is_first = False
