"""Keeping other people's text as text, and passwords out of sight."""

import re


def printable(text: str) -> str:
    """With control characters spelled out, so that they cannot drive the terminal."""
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    )


def inert_cell(text: str) -> str:
    """With an apostrophe before what a spreadsheet would run as a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def redacted(text: str) -> str:
    """Without the credentials of any URL in it, before the host or in the query."""
    text = re.sub(r"(?<=://)\S*@", "***@", text)
    return re.sub(r"(?i)\b(\w*(?:pass|pwd|pw|token|secret|key|auth)\w*=)[^&\s'\"]+", r"\1***", text)
