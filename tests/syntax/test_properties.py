from hypothesis import given, settings
from hypothesis import strategies as st

from pyrelfac.syntax import format_model, parse_model
from pyrelfac.syntax.expressions import quote

deterministic = settings(derandomize=True, max_examples=60, deadline=None)
NAMES = st.sampled_from(["rel", "gp", "NA", "lambda", "at.ease", "不安", "rel(f)", "1", "a:b"]) | (
    st.text(st.characters(exclude_categories=["C", "Zl", "Zp"], exclude_characters="`"), min_size=1)
)
NUMBERS = st.floats(allow_nan=False, allow_infinity=False).map(repr)
MODIFIERS = st.sampled_from([[], ["NA", "*"], ["_a", "*"]]) | NUMBERS.map(lambda n: [n, "*"])


@st.composite
def generate_models(draw):
    """Generate a model's names, and its statements as lists of tokens."""
    names = draw(st.lists(NAMES.filter(lambda n: n != "_a"), min_size=7, max_size=7, unique=True))
    f, g, x, y, z, a, b = map(quote, names)

    def add_modifier(*target):
        return [*draw(MODIFIERS), *target]

    terms = [
        ["1"],
        [a, "*", b],
        ["gp", "(", f, ",", "m", "=", "12", ")"],
        ["C", "(", a, ")", ":", "log", "(", b, "+", "1", ")"],
        ["I", "(", "-", a, "**", "2", ")"],
        ["(", "1", "+", a, "|", b, ")"],
    ]
    right = [t for term in draw(st.lists(st.sampled_from(terms), min_size=1)) for t in ["+", *term]]
    optional = [
        [x, "~~", *add_modifier(y)],
        [z, "~", *add_modifier("1")],
        [g, "~", *add_modifier(f), "+", *add_modifier(a, ":", b)],
        ["rel", "(", f, ")", "+", "rel", "(", g, ")", "~", *right[1:]],
        ["_d", ":=", "(", "_a", "-", draw(NUMBERS), ")", "^", "2", "/", "sqrt", "(", "_a", ")"],
    ]
    statements = [[f, "=~", "_a", "*", x, "+", *add_modifier(y)], [g, "=~", *add_modifier(z)]]
    return names, statements + [s for s in optional if draw(st.booleans())]


def parse_statements(statements):
    return parse_model("\n".join(map("".join, statements)))


@deterministic
@given(generate_models())
def test_format_model_round_trips(example):
    names, statements = example
    model = parse_statements(statements)
    assert model.factors == tuple(names[:2])
    assert parse_model(format_model(model)) == model


@deterministic
@given(generate_models(), st.randoms(use_true_random=False))
def test_parser_ignores_whitespace_and_comments(example, random):
    text = ""
    for statement in example[1]:
        for token in statement:
            text += token + random.choice(["", " ", "\t", "\u00a0", "\n", " # f =~ `x; '\n"])
        text += random.choice([";", "\n", "\r\n", " ! note\n\n", ";;\n"])
    assert parse_model(text) == parse_statements(example[1])


@deterministic
@given(generate_models(), st.data())
def test_parser_ignores_statement_order(example, data):
    first, second = (
        parse_statements(example[1]),
        parse_statements(data.draw(st.permutations(example[1]))),
    )
    assert set(first.rows) == set(second.rows)
    assert (first.reliabilities, first.definitions) == (second.reliabilities, second.definitions)
