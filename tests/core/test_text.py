import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unglint.core.text import escape_text


@given(st.text(st.characters()))
def test_escaped_text_is_a_single_line_without_controls(text):
    escaped = escape_text(text)
    assert len(escaped.splitlines()) <= 1
    assert not any(unicodedata.category(character) == "Cc" for character in escaped.encode().decode())
    assert not {unicodedata.bidirectional(character) for character in escaped} & {"RLO", "LRO", "RLI", "RLE", "PDF"}
    assert escape_text(escaped) == escaped
    assert json.loads(escape_text(json.dumps(text))) == json.loads(json.dumps(text))


@pytest.mark.parametrize("text", ["pièce n°\u00a01", "部品\u3000Ø", "\u0645\u06cc\u200c\u062e", r"C:\new [1]"])
def test_ordinary_text_is_unchanged(text):
    assert escape_text(text) == text
