"""The calculator. It walks the expression's tree itself, so nothing but arithmetic can run."""

import ast
import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from llmchat.core.base.errors import LlmchatError

MAX_LENGTH = 1000  # characters
MAX_BITS = 10_000  # of a whole number: some 3,000 digits

Number = int | float


def _power(base: Number, exponent: Number) -> Number:
    if isinstance(base, int) and isinstance(exponent, int) and exponent >= 0:
        if (base.bit_length() - 1) * exponent > MAX_BITS:
            raise OverflowError
        return int(base**exponent)
    return math.pow(base, exponent)


def _divide(dividend: Number, divisor: Number) -> Number:
    exact = isinstance(dividend, int) and isinstance(divisor, int) and dividend % divisor == 0
    return dividend // divisor if exact else dividend / divisor


def _factorial(number: int) -> int:
    if number > MAX_BITS:
        raise OverflowError
    return math.factorial(number)


def _round(number: Number, digits: int = 0) -> Number:
    """As at school: a half goes away from zero, and 2.675 is the number that was written, not the nearest float."""
    unit = Fraction(10) ** -max(-MAX_BITS, min(operator.index(digits), MAX_BITS))
    size = math.floor(abs(Fraction(str(number))) / unit + Fraction(1, 2)) * unit
    rounded = -size if number < 0 else size
    return int(rounded) if rounded.denominator == 1 else float(rounded)


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: _divide,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FROM_MATH = ("sqrt", "exp", "log", "log2", "log10", "sin", "cos", "tan", "asin", "acos", "atan", "floor", "ceil")
_FUNCTIONS: dict[str, Callable[..., Any]] = {name: getattr(math, name) for name in _FROM_MATH}
_FUNCTIONS |= {"ln": math.log, "abs": abs, "min": min, "max": max, "round": _round, "factorial": _factorial}
_CONSTANTS = {"pi": math.pi, "e": math.e}
_SIGNS = str.maketrans({"^": "**", "×": "*", "÷": "/", "−": "-", "π": "pi"})
_GRAMMAR = f"Use numbers without separators, + - * / % ^, brackets, pi, e and {', '.join(_FUNCTIONS)}."


def calculate(expression: str) -> str:
    if len(expression) > MAX_LENGTH:
        raise LlmchatError(f"The expression is longer than {MAX_LENGTH:,} characters.")
    try:
        value = _value(ast.parse(expression.translate(_SIGNS).strip(), mode="eval").body)
    except ZeroDivisionError:
        raise LlmchatError("That divides by zero.") from None
    except OverflowError:
        raise LlmchatError("The result is too large.") from None
    except ValueError:
        raise LlmchatError("That has no real value.") from None
    except (SyntaxError, TypeError, RecursionError):
        raise LlmchatError(f"That is not an arithmetic expression. {_GRAMMAR}") from None
    return str(value) if isinstance(value, int) else f"{value:.15g}"  # the last digits of a float are noise


def _value(node: ast.expr) -> Number:
    match node:
        case ast.Constant(int() | float() as number) if not isinstance(number, bool):
            value = number
        case ast.Name(name) if name in _CONSTANTS:
            value = _CONSTANTS[name]
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            value = _OPERATORS[type(sign)](_value(operand))
        case ast.BinOp(left, operation, right) if type(operation) in _OPERATORS:
            value = _OPERATORS[type(operation)](_value(left), _value(right))
        case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
            value = _FUNCTIONS[name](*map(_value, arguments))
        case _:
            raise SyntaxError
    too_large = value.bit_length() > MAX_BITS if isinstance(value, int) else not math.isfinite(value)
    if too_large:
        raise OverflowError
    return value
