"""Formatting for error and warning messages."""

import difflib
import unicodedata
from collections.abc import Iterable

from pyrelfac.common.convergence import warn_at_caller
from pyrelfac.common.errors import DataWarning


def warn_about_data(message: str) -> None:
    """Emit a DataWarning attributed to the first caller outside the package."""
    warn_at_caller(message, DataWarning)


def format_value(value: object) -> str:
    """Format `value` as a literal (``3``, ``'n/a'``), truncating strings to 60 characters."""
    if isinstance(value, str):
        return repr(value if len(value) <= 60 else value[:57] + "...")
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def format_list(values: Iterable[object], limit: int = 8) -> str:
    """Join the first `limit` values with commas, and count the remainder."""
    texts = [str(value) for value in values]
    # "and 1 more" is about as long as the one value that it would replace.
    limit += len(texts) == limit + 1
    suffix = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + suffix


def format_count(count: int, noun: str) -> str:
    """Format `count` with a singular or plural `noun`: ``1 row``, ``2 rows``."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def normalize_name(name: str) -> str:
    """Normalize the case, whitespace and Unicode form of `name` for comparison."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().replace("\ufeff", "").split())


def suggest_name(name: str, known_names: Iterable[str]) -> str:
    """Return a "Did you mean" hint with the closest of `known_names`, or an empty string."""
    by_normalized_name = {normalize_name(candidate): candidate for candidate in known_names}
    matches = difflib.get_close_matches(normalize_name(name), by_normalized_name, n=1, cutoff=0.7)
    return f" Did you mean {format_value(by_normalized_name[matches[0]])}?" if matches else ""
