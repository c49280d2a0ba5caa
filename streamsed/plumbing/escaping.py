"""Keeping other people's text as text."""

_JOINERS = "\u200c\u200d"  # invisible, but part of Persian and Indic words


def printable(text: str) -> str:
    """With control characters spelled out, so that they cannot drive the terminal."""
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() or c in _JOINERS else ascii(c)[1:-1] for c in text)
    )


def inert_cell(text: str) -> str:
    """With an apostrophe before what a spreadsheet would run as a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
