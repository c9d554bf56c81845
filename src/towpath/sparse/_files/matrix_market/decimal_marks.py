"""Whether a file's commas are decimal marks. In 1,500 a comma could group thousands."""

import re

import numpy as np

from towpath.sparse._files.errors import BadFile, quote
from towpath.sparse._files.text import TextBlock

_GROUPING_COMMA = re.compile(r"(?<!\S)[-+]?[1-9][0-9]{0,2},[0-9]{3}(?!\S)")
_FIX = "Save the file with decimal points and no thousands separators."


class DecimalMarks:
    """Remembers the first line with each use of a mark, since a later line may settle an earlier one."""

    def __init__(self) -> None:
        self._has_point = False
        self._grouping_point: int | None = None
        self._decimal_comma: int | None = None
        self._grouping_comma: tuple[int, str] | None = None

    def observe(self, block: TextBlock) -> None:
        """Note the marks in a block that holds only numbers."""
        text = block.text
        if "." in text:
            self._has_point = True
            if self._grouping_point is None and (position := _before_three_digits(text, ".")) is not None:
                self._grouping_point = block.line_at(position)
        if "," not in text:
            return
        may_group = _before_three_digits(text, ",") is not None
        if self._grouping_comma is None and may_group and (found := _GROUPING_COMMA.search(text)):
            self._grouping_comma = block.line_at(found.start()), found[0]
        if self._decimal_comma is None:
            rest = TextBlock(_GROUPING_COMMA.sub("", text) if may_group else text, block.first_line)
            if "," in rest.text:
                self._decimal_comma = rest.line_at(rest.text.index(","))

    def check(self) -> None:
        """Refuse the file if, seen whole, it leaves a mark's meaning open."""
        if self._grouping_comma is not None and (self._decimal_comma is None or self._has_point):
            line, word = self._grouping_comma
            cause = "its comma could be a decimal mark or a thousands separator"
            raise BadFile(f"{quote(word)} is ambiguous: {cause}. {_FIX}", line)
        if self._grouping_point is not None and self._decimal_comma is not None:
            cause = f"line {self._decimal_comma} has a decimal comma, so it could be a thousands separator"
            raise BadFile(f"the point is ambiguous: {cause}. {_FIX}", self._grouping_point)


def _before_three_digits(text: str, mark: str) -> int | None:
    """Return the position of the first `mark` that has exactly three digits left in its word."""
    data = np.frombuffer(text.encode("ascii"), np.uint8)
    found = (data[:-4] == ord(mark)) & (data[4:] <= ord(" "))
    if found.any():
        is_digit = data - np.uint8(ord("0")) < 10
        found &= is_digit[1:-3] & is_digit[2:-2] & is_digit[3:-1]
    return int(found.argmax()) if found.any() else None
