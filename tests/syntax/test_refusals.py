import pytest

from pyrelfac import ModelSyntaxError
from pyrelfac.syntax import parse, parse_model
from pyrelfac.syntax.expressions import evaluate

FACTOR_LINE = "f =~ x1 + x2 + x3\n"


def join_names(prefix, n):
    return "+".join(f"{prefix}{i}" for i in range(n))


# Invalid second lines, each with a phrase that its error message must contain.
INVALID_LINES = {
    "group:": "takes a name or a number",
    "level: 1 f =~ x4": "on a line of its own",
    "class: 1": "class: blocks",
    "g <~ x1 + x2": "Formative",
    "a == b": "No parameter has the label a",
    "a == 2*b": "equal to another, or to a number",
    "a > 0": "Inequality",
    "a < 2*(b + c)": "Inequality",
    "x1 | t1 + x2": "Expected a threshold",
    "x1 ~*~ x1": "Scaling factors",
    "x1 |~ z": "Instruments",
    "DEFINE(ordinal) x1 x2": "pass ordered=['x1', 'x2']",
    "CONSTRAINT(a > 0)": "semopy's CONSTRAINT()",
    "g by x4 x5": "Write g =~ x4",
    "rel(f) ~ I(age**9**9**9)": "constant is undefined or too large",
    "rel(f) ~ I(age + 1/0)": "constant is undefined or too large",
    "rel(f) ~ I(age^I(9)^I(9)^I(9))": "contains no column",
    "g =~ c(a, b)*c(1, 2, 3)*x4": "one value or label for each group",
    "g =~ c(a, b)*k*x4": "already has a label",
    "efa('e')*g + efa('e')*h =~ x4": "modifier efa()",
    "g =~ prior('dnorm(0,1)')*x4": "priors=",
    "g =~ lower(0)*x4": "modifier lower()",
    "g =~ upper(1)*x4": "modifier upper()",
    "f ~ rv('s')*age": "modifier rv()",
    "g =~ label('f=~x2')*x4": "one label",
    "g =~ .p2.*x4": "one label",
    "g =~ 0.5?x4": "starting value",
    "g =~ 0": "Phantom",
    "g =~ NA*x4 + 1*x4": "already has a value",
    "g =~ a*b*x4": "already has a label",
    "g =~ 1/0*x4": "finite",
    "g =~ 1e999*x4": "too large",
    "g =~ -a*x4": "computed from names",
    "g =~ a*(x4 + x5)": "its own modifier",
    "g =~ `x\ud800`": "encoding=",
    "g =~ `x4": "second backtick",
    "g =~ x4 +\nh =~ x5": "Expected a name or number after this +",
    "+ x4 +\nx1 ~~ x2": "Expected a name or number after this +",
    "+ x1 ~~ x2": "no name or number before it",
    "x4\nx1 +\nx2 ~~ x3": "+ is missing",
    "g =~ x4 h =~ x5": "+ is missing",
    "g = x4 + x5": "single =",
    "f ~ age + age*sex": "age + sex + age:sex",
    "f ~ a:b + b:a": "twice",
    "f ~ f": "predict itself",
    "f ~ log(age)": "create a column",
    "f ~ (x | school)": "slope",
    "f ~ rel(f)": "left of ~",
    "rel(f) =~ x1": "left of ~",
    "rel(f) + f ~ age": "left of ~",
    "rel(F) ~ 1": "accepts: f",
    "rel(f, g) ~ 1": "one factor",
    "rel(f) ~ age sex": "+ is missing",
    "rel(f) ~ 0 + age": "intercept",
    "rel(f) ~ 0.5*age": "no fixed values",
    "rel(f) ~ a - b": "I(a - b)",
    "rel(f) ~ age^2": "I(x^2)",
    "rel(f) ~ a/b": "a + a:b",
    "rel(f) ~ open('x')": "not a supported transform",
    "rel(f) ~ np.load('x')": "not a supported transform",
    "rel(f) ~ I(open(x))": "open() is not allowed",
    "rel(f) ~ poly(x, eval(y))": "must be an integer",
    "rel(f) ~ bs(x, df=4, knots=k)": "bs(x, df=4)",
    "rel(f) ~ log('x')": "not arithmetic",
    "rel(f) ~ factor(sex)": "Write C(x)",
    "rel(f) ~ C(sex, levels=x)": "Categorical",
    "rel(f) ~ gp(f):sex": "separate term",
    "rel(f) ~ gp(f, age)": "gp(f) + gp(age)",
    "rel(f) ~ gp(f, m=2.5)": "must be an integer",
    "rel(f) ~ gp(f) + gp(f, m=9)": "two gp()",
    "rel(f) ~ 1 | g": "parentheses",
    "rel(f) ~ (1 + x || g)": "(||)",
    "rel(f) ~ (1 | a/b)": "Nested",
    "rel(f) ~ (1 | a:b)": "Nested",
    "rel(f) ~ (1 | g) + (0 + x | g)": "one term",
    "d := 2*a": "label a",
    "d := d + 1": "itself",
    "d := 2": "constant",
    "d := __import__('os')": "is not allowed",
}
OVERSIZED_MODELS = {
    "characters": (FACTOR_LINE + "#" * 100_000, "limit is 100,000"),
    "parentheses": (FACTOR_LINE + "d := " + "(" * 5000 + "a" + ")" * 5000, "nested"),
    "signs": (FACTOR_LINE + "d := " + "-" * 5000 + "a", "nested"),
    "powers": (FACTOR_LINE + "d := " + "a^" * 5000 + "a", "nested"),
    "calls": (FACTOR_LINE + "rel(f) ~ " + "log(" * 5000 + "a" + ")" * 5000, "nested"),
    "rows": (f"{join_names('f', 2000)} =~ {join_names('x', 2000)}", "10,000 parameters"),
    "terms": (
        FACTOR_LINE + f"rel(f) ~ ({join_names('a', 400)})*({join_names('b', 400)})",
        "500 terms",
    ),
    "order": (FACTOR_LINE + "rel(f) ~ " + join_names("a", 40).replace("+", "*"), "8 variables"),
    "transform": (FACTOR_LINE + f"rel(f) ~ I({join_names('a', 5000)})*b*c*d", "500 characters"),
    "basis": (FACTOR_LINE + "rel(f) ~ gp(f, m=1e9)", "1 to 200"),
}


def get_error_message(text):
    with pytest.raises(ModelSyntaxError) as error:
        parse(text)
    return str(error.value)


@pytest.mark.parametrize("line", INVALID_LINES)
def test_invalid_line_reports_line_number_and_reason(line):
    assert get_error_message(FACTOR_LINE + line).startswith("Line 2, ")
    assert INVALID_LINES[line] in get_error_message(FACTOR_LINE + line)


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("level: 1\nf =~ x1\ngroup: 2\nf =~ x1", "both group: and level:"),
        ("group: 1\nf =~ x1\nrel(f) ~ 1\ngroup: 2\nf =~ x1", "differ from the first block"),
        ("f BY x1 x2\ng =~ x3", "no operator"),
        ("\nHS.model <- ' f =~ x1 + x2\n g =~ x3 '", "only the text between the quotes"),
        ("y ~ (1 | id); sigma ~ (1 | id)", "Write rel(y) in place of sigma"),
        ("sigma ~ x; y ~ (1 | id)", "Write rel(y) in place of sigma"),
        ("y ~ (x | p | id)", "Write (x | id)"),
        ("cbind(k, n - k) ~ (1 | id)", "k | trials(n)"),
        ("k | trials(n, m) ~ (1 | id)", "one column or number of trials"),
        ("k | trials(k) ~ (1 | id)", "predict itself"),
        ("sqrt(y) ~ (1 | id)", "only transform of an outcome"),
        ("log(y) ~ x; y ~ (1 | id)", "written in two ways"),
        ("log(y) ~ (1 | id); rel(log(y)) ~ x", "without any log()"),
        ("y ~ offset(2) + (1 | id)", "one expression of columns"),
        ("y ~ x:offset(t) + (1 | id)", "separate term"),
        ("y ~ (1 | a + b)", "one grouping column"),
        ("y ~ x + (1 | id); y ~~ x", "requires a factor model or a path model"),
        ("y ~ x + (1 | id); m ~ x", "A mixed model has one outcome"),
        ('f =~ x1 + equal("f=~x3")*x2', "not a stated parameter"),
        ("y ~ x + (y | id)", "predict itself"),
        ("y ~ (1 | id); rel(x) ~ 1", "not the outcome"),
        ("rel(f) ~ 1", "only rel()"),
    ],
)
def test_invalid_model_reports_reason(text, phrase):
    assert phrase in get_error_message(text)


@pytest.mark.parametrize("name", OVERSIZED_MODELS)
def test_size_limits_raise_short_errors(name):
    text, phrase = OVERSIZED_MODELS[name]
    assert phrase in get_error_message(text)
    assert len(get_error_message(text)) < 500


def test_long_sums_do_not_exceed_nesting_limit():
    model = parse_model(f"f =~ a*y + {join_names('x', 3000)}; d := {'+'.join('a' * 3000)}")
    assert len(model.rows) == 3001
    assert evaluate(model.definitions[0].expression, {"a": 1}) == 3000


def test_caret_aligns_with_invalid_token():
    assert get_error_message("# scale\r\n\t不安 =~ x1 x2").splitlines()[:3] == [
        "Line 2, column 11: A + is missing before this term.",
        "    不安 =~ x1 x2",
        "               ^^",
    ]


def test_non_string_model_raises_type_error():
    with pytest.raises(TypeError, match="model comes first"):
        parse({"x1": [1, 2]})
