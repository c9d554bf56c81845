"""What is wrong with a file, before the file's name is added."""


class BadFile(ValueError):
    """A cause and its fix, with the line where there is one."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


def quote(text: str) -> str:
    """Return a piece of a file in a form that is short and safe to print."""
    text = text.strip()
    return repr(text if len(text) <= 60 else text[:57] + "...")
