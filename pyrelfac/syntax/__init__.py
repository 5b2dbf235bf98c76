"""Parse model text into a syntax tree and a parameter table, independently of any data."""

from pyrelfac.syntax.parser import parse_model
from pyrelfac.syntax.printing import format_model
from pyrelfac.syntax.table import parse

__all__ = ["format_model", "parse", "parse_model"]
