"""The HTML that notebooks display for a report."""

from collections.abc import Iterable, Sequence
from html import escape

_BAR_WIDTH = 120  # pixels, on each side of 0 dB
_COLORS = {True: "#2a7ab9", False: "#d9822b"}  # by whether a gain is positive


def render_report(
    table: Sequence[Sequence[str]], gains: Sequence[float], paragraphs: Iterable[str]
) -> str:
    """Return a table with a bar for each row's gain in dB, followed by paragraphs of plain text."""
    headings, *rows = table
    limit = max([1, *(abs(gain) for gain in gains if abs(gain) < float("inf"))])
    lines = ["<table>", f"<tr>{_render_cells(headings, 'th')}<th></th></tr>"]
    for row, gain in zip(rows, gains, strict=True):
        lines.append(f"<tr>{_render_cells(row, 'td')}<td>{_render_bar(gain / limit)}</td></tr>")
    return "\n".join([*lines, "</table>", *(f"<p>{escape(text)}</p>" for text in paragraphs)])


def _render_cells(cells: Sequence[str], tag: str) -> str:
    return "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells)


def _render_bar(fraction: float) -> str:
    width = round(_BAR_WIDTH * abs(fraction)) if abs(fraction) <= 1 else 0  # none for NaN
    left = _BAR_WIDTH - width * (fraction < 0)
    style = f"margin-left:{left}px;width:{width}px;height:1em;background:{_COLORS[fraction > 0]}"
    return f'<div style="width:{2 * _BAR_WIDTH}px"><div style="{style}"></div></div>'
