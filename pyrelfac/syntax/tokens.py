"""Tokenize the model text."""

import math
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from pyrelfac.syntax.expressions import is_name_character
from pyrelfac.syntax.position import LINE_BREAK, Position

# Homoglyphs of ASCII characters, from PDFs, word processors and East Asian keyboards.
# Each maps to one character, so that offsets stay valid in the original text.
_HOMOGLYPHS = str.maketrans(
    "\u02dc\u223c\uff5e\u301c" "\u2212\u2013\uff0d" "\u2217＊＋＝（）：；" "“”‘’" "\u200b\ufeff",
    "~~~~" "---" "**+=():;" "\"\"''" "  ",
)  # fmt: skip
_NON_NEWLINE = r"[^\n\r\v\f\x85\u2028\u2029]"
_SPACE = r"[^\S\n\r\v\f\x85\u2028\u2029]"
_TOKEN_PATTERN = re.compile(
    rf"""
      (?P<newline>{LINE_BREAK})
    | (?P<skip>{_SPACE}+ | [#!]{_NON_NEWLINE}*)
    | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    | (?P<quoted>`{_NON_NEWLINE}*?`)
    | (?P<string>"{_NON_NEWLINE}*?" | '{_NON_NEWLINE}*?')
    | (?P<symbol>~\*~ | [=~]{_SPACE}*~ | <~ | \|~ | := | [=<>]= | \*\* | \|\| | [-+*/^:|~<>=(),;])
    """,
    re.VERBOSE,
)
_CHARACTER_HINTS = {
    "`": "Close the name with a second backtick on the same line.",
    '"': "Close the string on the same line, or remove the quote.",
    "'": "Close the string on the same line, or put the whole name in backticks.",
    "@": "To fix a value, put it before the name: 1*x1.",
    "?": "lavaan's ? gives a starting value, which the sampler doesn't need: remove it.",
    "%": "Operators with % are not supported. For an interaction, write a:b.",
}


class Token(NamedTuple):
    """A token. `text` excludes quotes and backticks; a backticked name has kind "quoted"."""

    kind: Literal["newline", "number", "name", "quoted", "string", "symbol"]
    text: str
    position: Position

    def is_symbol(self, *symbols: str) -> bool:
        return self.kind == "symbol" and self.text in symbols


def tokenize(text: str) -> Iterator[Token]:
    """Yield the tokens of `text`, skipping whitespace and comments."""
    normalized = text.translate(_HOMOGLYPHS)
    start = 0
    while start < len(text):
        match = _TOKEN_PATTERN.match(normalized, start)
        end = match.end() if match else _find_name_end(normalized, start)
        position = Position(text, start, max(end, start + 1))
        match match.lastgroup if match else "name":
            case "name" if end == start:
                raise position.make_error(
                    f"The character {text[start]!r} is not allowed here.",
                    _CHARACTER_HINTS.get(
                        normalized[start], "If it is part of a name, put the name in backticks."
                    ),
                )
            case "name":
                yield Token("name", text[start:end], position)
            case "number":
                yield _read_number(normalized, position)
            case "quoted" if end - start == 2:
                raise position.make_error("The backticks are empty.", "Put a name between them.")
            case "quoted" | "string" as kind:
                yield Token(kind, text[start + 1 : end - 1], position)
            case "symbol":
                yield Token(
                    "symbol", "".join(normalized[start:end].split()).replace("**", "^"), position
                )
            case "newline":
                yield Token("newline", "", position)
        start = end


def _find_name_end(normalized: str, start: int) -> int:
    while start < len(normalized) and is_name_character(normalized[start]):
        start += 1
    return start


def _read_number(normalized: str, position: Position) -> Token:
    lexeme = normalized[position.start : _find_name_end(normalized, position.end)]
    if len(lexeme) > position.end - position.start:
        raise position.make_error(
            "A name can't start with a digit.",
            f"If it is a column, put it in backticks: `{lexeme[:60]}`. If it is a value and a "
            "name, put * between them.",
        )
    if not math.isfinite(float(lexeme)):
        raise position.make_error("This number is too large.", "Use a finite value.")
    return Token("number", lexeme, position)
