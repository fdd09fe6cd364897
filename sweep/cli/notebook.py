"""A progress bar and a table in a notebook's output, as plain HTML that needs no widgets."""

import io
from html import escape

from rich.console import Console
from rich.table import Table


class Cell:
    def __init__(self) -> None:
        from IPython.display import display

        self._handle = display({"text/plain": ""}, raw=True, display_id=True)  # type: ignore[no-untyped-call]

    def show(self, share: float, caption: str, table: Table | None = None) -> None:
        text = io.StringIO()
        Console(file=text, width=100, force_jupyter=False, markup=False, emoji=False).print(
            table or ""
        )
        bar = f'<progress value="{share:.3f}" style="width: 20em"></progress> {escape(caption)}'
        html = f"{bar}<pre>{escape(text.getvalue())}</pre>"
        self._handle.update({"text/html": html, "text/plain": caption}, raw=True)

    def clear(self) -> None:
        self._handle.update({"text/plain": ""}, raw=True)
