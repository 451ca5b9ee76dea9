"""Small pieces of HTML for a notebook. All text is escaped, since it may come from a log."""

from collections.abc import Iterable
from html import escape


def heading(text: str) -> str:
    """Returns the text, escaped, as an HTML heading."""
    return f"<h4>{escape(text)}</h4>"


def paragraph(text: str) -> str:
    """Returns the text, escaped, as an HTML paragraph."""
    return f"<p>{escape(text)}</p>"


def code(source: str) -> str:
    """Returns the source, escaped, as an HTML code block."""
    return f"<pre><code>{escape(source)}</code></pre>"


def table(titles: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    """Returns a table, in which a cell of None is empty."""
    head = "".join(f"<th>{escape(title)}</th>" for title in titles)
    cells = (("" if cell is None else escape(str(cell)) for cell in row) for row in rows)
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in cells)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def figure(caption: str, svg: str) -> str:
    """Returns a chart under its caption. Two of them stand side by side where there is room."""
    style = "display: inline-block; vertical-align: top; margin: 1em 1em 0 0"
    return f'<figure style="{style}"><figcaption>{escape(caption)}</figcaption>{svg}</figure>'
