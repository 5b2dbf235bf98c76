import itertools

import pytest

import pyrelfac as prf
from tests.synthetic import make_item_data

THREE_FACTORS = "a =~ x1 + x2 + x3; b =~ x4 + x5 + x6; c =~ x7 + x8 + x9; "


def get_texts(figure):
    return [text.get_text() for text in figure.axes[0].texts]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (
            THREE_FACTORS + "g =~ a + b + c; g ~ sex; y ~ g; x9 ~ age; x1 ~~ x4",
            {"g", "sex[male]", "y"},
        ),
        (THREE_FACTORS + "rel(a) + rel(c) ~ gp(b) + school", {"rel(a)", "rel(c)", "GP", "school"}),
        (THREE_FACTORS + "b ~ k*a; rel(b) ~ (1 | school)", {"k", "1 | school"}),
        ("f =~ 1*x1 + " + "+".join(f"x{j}" for j in range(2, 31)) + "; rel(f) ~ 1", {"1", "x30"}),
    ],
)
def test_diagram_draws_all_variables_without_text_overlap(text, names):
    figure = prf.Model(text, make_item_data(100, 30)).plot_diagram()
    assert names | {f"x{j}" for j in range(1, 10)} <= set(get_texts(figure))
    figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in figure.axes[0].texts]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


def test_fit_diagram_shows_estimates(constant_fit):
    rows = constant_fit.parameters().query("op != '~1' and lhs != rhs")
    for standardized, column in [(True, "std_all"), (False, "estimate")]:
        labels = get_texts(constant_fit.plot_diagram(standardized=standardized))
        assert [text for text in labels if text[0].isdigit()] == [f"{x:.2f}" for x in rows[column]]


def test_names_are_not_parsed_as_mathtext():
    data = make_item_data().rename(columns={"x1": r"$\bad$"})
    figure = prf.Model(r"f =~ `$\bad$` + x2 + x3", data).plot_diagram()
    figure.draw_without_rendering()
    assert r"\$\bad\$" in get_texts(figure)
