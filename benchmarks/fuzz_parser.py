"""Fuzz the parser with mutated models: ``python benchmarks/fuzz_parser.py``.

Each text must raise a ModelSyntaxError with a caret, or parse to a model that round-trips through
`format_model`. Any other outcome is printed, and the exit status is 1.
"""

import argparse
import json
import random
import re
import time
from collections import Counter
from pathlib import Path

from pyrelfac import ModelSyntaxError
from pyrelfac.syntax import format_model, parse, parse_model

EXTRA_MODELS = [
    "f =~ x1 + x2; g =~ x3; rel(f) + rel(g) ~ gp(f, m=20) + C(sex)*school + (1 | site)",
    "f =~ `x 1` + x2\nrel(f) ~ poly(a, 2, raw=True):bs(b, df=4) + I(-a**2/3) + log(scale(a) + 9)",
    "y ~ 0 + (a + b)*c + (1 + a:b | id) + (0 + c | item)\nrel(y) ~ 1 + (1 | id)",
    "f =~ a*x1 + b*x2; f ~ c*u:v + 0*1; d := e^-2; e := sqrt(abs(a - b))/(c + 1e-3)",
]
TOKENS = [
    *"+-*/^:|~=<>(),;#!`'\"\n\r\t .01?%@\\\0˜−é不\u0301\u2028\ud800",
    *["=~", "~~", ":=", "**", "||", "NA", "TRUE", "1e308", "rel(", "gp(", "I(", "C(", "c("],
    *["label(", "start(", "fixed(", "group:", "m=", "f", "x1", "a", "()", "+ 1", "+ 0", "- 1"],
]


def load_corpus() -> list[list[str]]:
    """Load the seed models as lists of tokens."""
    files = sorted((Path(__file__).parents[1] / "tests" / "data").glob("lavaan_syntax*.json"))
    texts = [case["model"] for file in files for case in json.loads(file.read_bytes())]
    return [re.findall(r"\w+|\W", text) for text in texts + 15 * EXTRA_MODELS]


def mutate_model(models: list[list[str]], rng: random.Random) -> str:
    """Insert, delete, repeat or splice a few token spans in a random model."""
    tokens = list(rng.choice(models))
    for _ in range(rng.choice([1, 1, 2, 4])):
        start = rng.randint(0, len(tokens))
        end = start + rng.choice([0, 1, 1, 2, 6])
        tokens[start:end] = rng.choice(
            [
                [],
                [rng.choice(TOKENS)],
                tokens[start:end] * rng.choice([2, 3, 200]),
                rng.choice(models)[rng.randrange(30) :][: rng.randrange(12)],
            ]
        )
    return "".join(tokens)


def check_text(text: str) -> str:
    """Return "parsed" or "rejected" for `text`, and raise on any other outcome."""
    try:
        model = parse_model(text)
    except ModelSyntaxError as error:
        assert re.search(r"^Line \d+, column \d+: .*\n.*\n +\^+\n.", str(error)), "no caret"
        return "rejected"
    assert parse_model(format_model(model)) == model, "printing changed the model"
    assert len(parse(text)) > 0, "empty table"
    return "parsed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng, models = random.Random(arguments.seed), load_corpus()
    outcomes: Counter[str] = Counter()
    slowest, deadline = 0.0, time.monotonic() + arguments.seconds
    while time.monotonic() < deadline and outcomes["failed"] < 10:
        text, start = mutate_model(models, rng), time.process_time()
        try:
            outcomes[check_text(text)] += 1
        except Exception as error:
            outcomes["failed"] += 1
            print(f"{error!r:.200} on {text!r:.400}")
        slowest = max(slowest, time.process_time() - start)
    print(f"{outcomes.total():,} texts: {dict(outcomes)}; the slowest took {slowest:.2f} CPU s")
    return int(outcomes["failed"] > 0)


if __name__ == "__main__":
    raise SystemExit(main())
