"""Source positions in the model text, and error messages with a caret."""

import re
from dataclasses import dataclass, field

from rich.cells import cell_len

from pyrelfac.common.errors import ModelSyntaxError

LINE_BREAK = r"\r\n|[\n\r\v\f\x85\u2028\u2029]"
_CONTEXT_LENGTH = 60  # characters of a long line shown on each side of the caret


@dataclass(frozen=True)
class Position:
    """The span ``text[start:end]`` of a model text."""

    text: str = field(default="", repr=False)
    start: int = 0
    end: int = 0

    @property
    def line(self) -> int:
        """The 1-based line number."""
        return len(re.split(LINE_BREAK, self.text[: self.start]))

    def extend_to(self, last: Position) -> Position:
        """Return the span from the start of this one to the end of `last`."""
        return Position(self.text, self.start, last.end)

    def format_error(self, message: str, hint: str) -> str:
        """Format the line, column, `message`, source line with a caret, and `hint`."""
        before = re.split(LINE_BREAK, self.text[: self.start])[-1]
        location = f"Line {self.line}, column {len(before) + 1}"
        after = re.split(LINE_BREAK, self.text[self.start :], maxsplit=1)[0]
        before = "..." + before[-_CONTEXT_LENGTH:] if len(before) > _CONTEXT_LENGTH else before
        span = after[: min(self.end - self.start, _CONTEXT_LENGTH)]
        after = after[:_CONTEXT_LENGTH] + "..." if len(after) > _CONTEXT_LENGTH else after
        before, span, after = (
            _replace_unprintable(before).lstrip(),
            _replace_unprintable(span),
            _replace_unprintable(after),
        )
        caret = " " * cell_len(before) + "^" * max(cell_len(span), 1)
        return f"{location}: {message}\n    {before}{after}\n    {caret}\n{hint}"

    def make_error(self, message: str, hint: str) -> ModelSyntaxError:
        """Create a ModelSyntaxError at this span. `message` and `hint` are full sentences."""
        return ModelSyntaxError(self.format_error(message, hint))


def _replace_unprintable(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text)
