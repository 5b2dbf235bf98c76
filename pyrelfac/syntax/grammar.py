"""Parse one side of a statement as an expression, with R's operator precedence."""

from pyrelfac.common.errors import ModelSyntaxError
from pyrelfac.syntax.expressions import (
    CONSTANTS,
    Call,
    Chain,
    Constant,
    Expression,
    Name,
    Number,
    Parentheses,
    Signed,
)
from pyrelfac.syntax.limits import MAX_NESTING_DEPTH
from pyrelfac.syntax.tokens import Token

# In increasing precedence. Unary signs, then powers, have higher precedence still.
_PRECEDENCE_LEVELS = (("|", "||"), ("+", "-"), ("*", "/"), (":",))


def read_expression(tokens: list[Token]) -> Expression:
    """Parse a non-empty list of `tokens` as exactly one expression."""
    parser = _ExpressionParser(tokens)
    expression = parser.parse_chain()
    if parser.index < len(tokens):
        raise parser.make_unexpected_token_error()
    return expression


class _ExpressionParser:
    """A recursive-descent parser."""

    def __init__(self, tokens: list[Token]) -> None:
        self.tokens = tokens
        self.index = 0
        self.depth = 0

    @property
    def previous_token(self) -> Token:
        return self.tokens[self.index - 1]

    def peek_symbol(self, *symbols: str, offset: int = 0) -> bool:
        index = self.index + offset
        return index < len(self.tokens) and self.tokens[index].is_symbol(*symbols)

    def accept_symbol(self, *symbols: str) -> bool:
        is_match = self.peek_symbol(*symbols)
        self.index += is_match
        return is_match

    def parse_chain(self, level: int = 0) -> Expression:
        if level == len(_PRECEDENCE_LEVELS):
            return self.parse_unary()
        operands, operators = [self.parse_chain(level + 1)], []
        while self.accept_symbol(*_PRECEDENCE_LEVELS[level]):
            operators.append(self.previous_token.text)
            operands.append(self.parse_chain(level + 1))
        if not operators:
            return operands[0]
        position = operands[0].position.extend_to(self.previous_token.position)
        return Chain(tuple(operands), tuple(operators), position=position)

    def parse_unary(self) -> Expression:
        # Every recursive path includes this method, so one check bounds the depth.
        if self.depth > MAX_NESTING_DEPTH:
            raise self.previous_token.position.make_error(
                f"This expression is nested more than {MAX_NESTING_DEPTH} levels deep.",
                "Simplify it.",
            )
        self.depth += 1
        node: Expression
        if self.accept_symbol("+", "-"):
            sign = self.previous_token
            operand = self.parse_unary()
            node = Signed(sign.text, operand, position=sign.position.extend_to(operand.position))
        else:
            node = self.parse_atom()
            if self.accept_symbol("^"):
                exponent = self.parse_unary()
                node = Chain(
                    (node, exponent), ("^",), position=node.position.extend_to(exponent.position)
                )
        self.depth -= 1
        return node

    def parse_atom(self) -> Expression:
        if self.index == len(self.tokens):
            raise self.previous_token.position.make_error(
                f"Expected a name or number after this {self.previous_token.text}",
                "Add the missing term, or remove the symbol.",
            )
        token = self.tokens[self.index]
        self.index += 1
        if token.kind == "name" and self.accept_symbol("("):
            return self.parse_call(token)
        if token.kind == "name" and token.text in CONSTANTS:
            return Constant(CONSTANTS[token.text], position=token.position)
        if token.kind in ("name", "quoted"):
            return Name(token.text, position=token.position)
        if token.kind == "number":
            return Number(float(token.text), position=token.position)
        if token.kind == "string":
            return Constant(token.text, position=token.position)
        if not token.is_symbol("("):
            raise token.position.make_error(
                f"Expected a name or number before this {token.text}",
                "Add the missing term, or remove the symbol.",
            )
        inner = self.parse_chain()
        self.expect_closing_parenthesis(token)
        return Parentheses(inner, position=token.position.extend_to(self.previous_token.position))

    def parse_call(self, function: Token) -> Call:
        opening = self.previous_token
        arguments: list[Expression] = []
        options: list[tuple[str, Expression]] = []
        has_argument = not self.peek_symbol(")")
        while has_argument:
            if self.peek_symbol("=", offset=1) and self.tokens[self.index].kind == "name":
                key = self.tokens[self.index].text
                self.index += 2
                options.append((key, self.parse_chain()))
            else:
                arguments.append(self.parse_chain())
            has_argument = self.accept_symbol(",")
        self.expect_closing_parenthesis(opening)
        position = function.position.extend_to(self.previous_token.position)
        return Call(function.text, tuple(arguments), tuple(options), position=position)

    def expect_closing_parenthesis(self, opening: Token) -> None:
        if self.index == len(self.tokens):
            raise opening.position.make_error("This ( is never closed.", "Add the missing ).")
        if not self.accept_symbol(")"):
            raise self.make_unexpected_token_error()

    def make_unexpected_token_error(self) -> ModelSyntaxError:
        """Create the error for a token that can't follow a complete expression."""
        token = self.tokens[self.index]
        if token.is_symbol(")"):
            return token.position.make_error("This ) has no matching (.", "Remove it, or add a (.")
        if token.is_symbol(","):
            return token.position.make_error("A comma can't join terms.", "Join them with +.")
        if token.kind == "symbol" and token.text != "(":
            return token.position.make_error(
                f"The operator {token.text} is not allowed here.",
                "A statement has one operator. Start the next on a new line, or after a semicolon.",
            )
        return token.position.make_error(
            "A + is missing before this term.",
            "Join terms with +, as in x1 + x2. Put a name with spaces in backticks: `item 1`.",
        )
