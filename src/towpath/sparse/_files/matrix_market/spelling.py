"""The accepted ways to write a line of numbers.

A line's *shape* is the line with each digit replaced by 0. A block of many lines has few shapes, so
patterns are matched against those, and the work for each line stays in C.
"""

import re

# A pattern of shapes. It is possessive, so that no input makes it backtrack.
ANY_NUMBER = r"[-+]?+(?:0*+[.,]0++[-+]000|(?:0++[.,]?+0*+|[.,]0++)(?:[eEdDqQ][-+]?+0++)?+)"

_TO_SHAPE = bytes.maketrans(b"123456789", b"0" * 9)
_TO_PLAIN = str.maketrans("dDqQ,", "eeee.")
# Fortran drops the letter from an exponent of three digits: 1.5-100.
_BARE_EXPONENT = re.compile(r"[-+](?<=[0-9][-+])")
_COMMENT = re.compile(r"[%#](?<!\S[%#]).*")
_PLAIN_FORMS = {
    # Minus signs and dashes. Surrogates stand for the bytes of Latin-1 and Windows-1252.
    **dict.fromkeys("\u2212\u2010\u2011\u2012\u2013\udc96", "-"),
    # Unusual spaces, the end-of-file mark of DOS, and a spreadsheet's separators and quotes.
    **dict.fromkeys('\t\v\f\xa0\u2002\u2003\u2007\u2009\u202f\u3000\udca0\x1a;"', " "),
    **dict.fromkeys("\u200b\ufeff", ""),
}


def shapes(text: str) -> set[bytes]:
    """Return the distinct shapes of a block's lines."""
    return set(shape(text).split(b"\n")[:-1])


def shape(text: str) -> bytes:
    return text.encode("ascii", "replace").translate(_TO_SHAPE)


def is_number(word: str) -> bool:
    return re.fullmatch(ANY_NUMBER.encode(), shape(word)) is not None


def plain_characters(text: str, commas_separate: bool = False) -> str:
    """Return `text` with spaces for its separators and ASCII for its signs. Line numbers are kept."""
    for unusual, plain in _PLAIN_FORMS.items():
        text = text.replace(unusual, plain)
    if commas_separate:
        return text.replace(",", " ")
    return text.replace(", ", " ").replace(",\n", "\n") if "," in text else text


def without_comments(text: str) -> str:
    return _COMMENT.sub("", text) if "%" in text or "#" in text else text


def plain_numbers(text: str, line_shapes: set[bytes]) -> str:
    """Return `text`, whose words all match ANY_NUMBER, with each spelled like -1.5e3."""
    if any(b"0-" in line or b"0+" in line for line in line_shapes):
        text = _BARE_EXPONENT.sub(r"e\g<0>", text)
    return text.translate(_TO_PLAIN).replace("+", "")
