"""Escaping of users' text for terminals and logs."""

import unicodedata

_ESCAPED_CATEGORIES = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})
_JOINERS = "\u200c\u200d"  # format characters that Persian and Indic spelling need


def _escape_character(character: str) -> str:
    if "\udc80" <= character <= "\udcff":  # Python's representation of a byte that is not UTF-8
        return f"\\x{ord(character) - 0xDC00:02x}"
    if unicodedata.category(character) in _ESCAPED_CATEGORIES and character not in _JOINERS:
        return character.encode("unicode_escape").decode("ascii")
    return character


def escape_text(text: str) -> str:
    """Return `text` as one line in which nothing acts on a terminal.

    Line breaks, control characters, bidirectional controls and undecodable bytes become backslash escapes.
    The function is idempotent, and leaves the output of `json.dumps` unchanged.
    """
    return text if text.isprintable() else "".join(map(_escape_character, text))
