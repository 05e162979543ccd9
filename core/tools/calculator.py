"""The calculator. It walks the expression's tree itself, so nothing but arithmetic can run."""

import ast
import math
import operator
import re
from collections.abc import Callable
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from functools import partial
from typing import Any

from llmchat.core.errors import LlmchatError

MAX_LENGTH = 1000  # characters
MAX_BITS = 10_000  # of a numerator or a denominator: some 3,000 digits
DIGITS = 15  # significant digits of a result that is rounded; a float's further digits are noise
MOST_EXACT_PLACES = 40  # a decimal that ends later than this is rounded
SAME_WITHIN = 1e-15  # floats that differ by a smaller share differ only by rounding

Number = Fraction | float  # a float only where the value is irrational, or too long to keep exactly


def _bits(number: Fraction) -> int:
    return max(number.numerator.bit_length(), number.denominator.bit_length())


def _settled(number: Number) -> Fraction:
    """Return a float rounded to its significant digits, so that floor(log(1000, 10)) is 3."""
    return number if isinstance(number, Fraction) else Fraction(f"{number:.{DIGITS}g}")


def _whole(number: Number) -> int:
    if (exact := _settled(number)).denominator != 1:
        raise ValueError
    return exact.numerator


def _add(left: Number, right: Number) -> Number:
    total = left + right
    return 0.0 if isinstance(total, float) and abs(total) < SAME_WITHIN * abs(float(left)) else total


def _power(base: Number, exponent: Number) -> Number:
    if isinstance(base, Fraction) and isinstance(exponent, Fraction):
        root = base if exponent.denominator == 1 else _exact_root(base, exponent.denominator)
        if root is not None and (_bits(root) - 1) * abs(exponent.numerator) <= MAX_BITS:
            return root**exponent.numerator
    return _not_vanished(math.pow(base, exponent)) if base else math.pow(base, exponent)


def _exact_root(number: Fraction, degree: int) -> Fraction | None:
    if number < 0 or degree > _bits(number):
        return None
    whole_root = math.isqrt if degree == 2 else lambda whole: round(math.pow(whole, 1 / degree))
    root = Fraction(whole_root(number.numerator), whole_root(number.denominator))
    return root if root**degree == number else None


def _not_vanished(result: float) -> float:
    """Return the result, but raise if it is a zero that only stands for a number too small for a float."""
    if not result:
        raise LlmchatError("The result is too close to zero to be worked out.")
    return result


def _factorial(number: Number) -> int:
    if number > MAX_BITS:
        raise OverflowError
    return math.factorial(_whole(number))


def _round(number: Number, digits: Number = Fraction(0)) -> Fraction:
    """Round as at school, where a half goes away from zero."""
    unit = Fraction(10) ** -max(-MAX_BITS, min(_whole(digits), MAX_BITS))
    size = math.floor(abs(_settled(number)) / unit + Fraction(1, 2)) * unit
    return -size if number < 0 else size


def _wave(function: Callable[[float], float], angle: Number) -> float:
    """Return a sine or a cosine. A float misses pi by a little, which must not make sin(pi) other than 0."""
    value = function(float(angle))
    return 0.0 if isinstance(angle, float) and abs(value) < SAME_WITHIN * abs(angle) else value


def _tangent(angle: Number) -> float:
    if not _wave(math.cos, angle):
        raise ValueError
    return _wave(math.sin, angle) and math.tan(angle)


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: _add,
    ast.Sub: lambda left, right: _add(left, -right),
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: lambda left, right: _settled(left) // _settled(right),
    ast.Mod: lambda left, right: left - right * math.floor(_settled(left / right)),
    ast.Pow: _power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FROM_MATH = ("exp", "log", "log2", "log10", "asin", "acos", "atan", "radians", "degrees")
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(math, name) for name in _FROM_MATH},
    "ln": math.log,
    "sqrt": lambda number: _power(number, Fraction(1, 2)),
    "sin": partial(_wave, math.sin),
    "cos": partial(_wave, math.cos),
    "tan": _tangent,
    "floor": lambda number: math.floor(_settled(number)),
    "ceil": lambda number: math.ceil(_settled(number)),
    "round": _round,
    "abs": abs,
    "min": min,
    "max": max,
    "factorial": _factorial,
}
_CONSTANTS = {"pi": math.pi, "e": math.e}
_SIGNS = str.maketrans({"^": "**", "×": "*", "÷": "/", "−": "-", "π": "pi"})
_GRAMMAR = f"Use numbers without separators, + - * / % ^, brackets, pi, e and {', '.join(_FUNCTIONS)}."

# Python's grammar has no sign that follows a number. An attribute binds as tightly, so each unit is written as one.
_UNITS: dict[str, Callable[[Number], Number]] = {"percent": lambda number: number / 100, "degrees": math.radians}
_PERCENT = re.compile(r"%(?!\s*[\w.(])")  # before a second operand, it is the remainder
_DEGREES = re.compile(r"°|(?<=[\d)])\s*deg(?:rees?)?\b")
_BARE_ANGLE = re.compile(r"\b(?:sin|cos|tan) ?\( ?-?([0-9]+(?:\.[0-9]+)?)(?= ?\))")
_UNCLEAR_PERCENT = re.compile(r"\s%\s*[-+][\w.(]")  # as in 7 % -3
_THOUSANDS = re.compile(r"(?<![\w.])\d{1,3}(?:,\d{3})+(?!\d)")
_DIGITS_AT_COMMA = re.compile(r"\d+,\d+")


def calculate(expression: str) -> str:
    if len(expression) > MAX_LENGTH:
        raise LlmchatError(f"The expression is longer than {MAX_LENGTH:,} characters.")
    source = " ".join(expression.translate(_SIGNS).split())
    _refuse_unclear_signs(source)
    in_degrees = _BARE_ANGLE.sub(lambda call: f"{call[0]}°" if float(call[1]) > math.tau else call[0], source)
    if in_degrees == source:
        return _result(source)
    # Small models write sin(30) for 30 degrees, whatever the description says, and few mean more than a full turn.
    try:
        first = _result(in_degrees)
    except LlmchatError:
        first = "No value"
    return f"{first} if the angle is in degrees; {_result(source)} if it is in radians"


def _result(source: str) -> str:
    source = _DEGREES.sub(" .degrees", _PERCENT.sub(" .percent", source))
    try:
        return _written(_value(ast.parse(source, mode="eval").body, source))
    except ZeroDivisionError:
        raise LlmchatError("That divides by zero.") from None
    except OverflowError:
        raise LlmchatError("The result is too large.") from None
    except ValueError:
        raise LlmchatError("That has no real value.") from None
    except (SyntaxError, TypeError, RecursionError):
        raise LlmchatError(f"That is not an arithmetic expression. {_GRAMMAR}") from None


def _refuse_unclear_signs(source: str) -> None:
    # Where other commas have a space after them, 1,5 may be a decimal.
    may_be_decimal = ", " in source and _DIGITS_AT_COMMA.search(source)
    if found := _THOUSANDS.search(source) or may_be_decimal:
        raise LlmchatError(
            f"That is not an arithmetic expression: the comma in {found[0]} is unclear. Write numbers without commas,"
            " as in 1200.5, and put a space after a comma between arguments."
        )
    if _UNCLEAR_PERCENT.search(source):
        raise LlmchatError("That % is unclear. Write 15% - 3 for a percentage, or 15 % (-3) for a remainder.")


def _value(node: ast.expr, source: str) -> Number:
    value: Number | int
    match node:
        case ast.Constant(int() as whole) if not isinstance(whole, bool):
            value = whole
        case ast.Constant(float()):
            value = _literal(ast.get_source_segment(source, node) or "")
        case ast.Name(name) if name in _CONSTANTS:
            value = _CONSTANTS[name]
        case ast.Attribute(operand, unit) if unit in _UNITS:
            value = _UNITS[unit](_value(operand, source))
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            value = _OPERATORS[type(sign)](_value(operand, source))
        case ast.BinOp(left, ast.Add() | ast.Sub(), right) if _is_percentage(right) and not _is_rate(left):
            raise LlmchatError("Say what the percentage is of: write 200 * (1 + 15%) for 200 and 15% of it.")
        case ast.BinOp(left, operation, right) if type(operation) in _OPERATORS:
            value = _OPERATORS[type(operation)](_value(left, source), _value(right, source))
        case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
            value = _FUNCTIONS[name](*(_value(argument, source) for argument in arguments))
        case _:
            raise SyntaxError
    return _within_limits(Fraction(value) if isinstance(value, int) else value)


def _is_percentage(node: ast.expr) -> bool:
    return isinstance(node, ast.Attribute) and node.attr == "percent"


def _is_rate(node: ast.expr) -> bool:
    """Return whether adding a percentage to this has one meaning, as in 1 + 5% and 20% - 5%, but not 200 + 15%."""
    match node:
        case ast.BinOp(left, ast.Add() | ast.Sub(), right):
            return _is_rate(left) and _is_rate(right)
        case ast.Constant(1):
            return True
    return _is_percentage(node)


def _literal(written: str) -> Fraction:
    """Return the number from its digits, since the nearest float to 1.1 is another number."""
    if len(written.lower().partition("e")[2].lstrip("+-0")) > len(str(MAX_BITS)):
        raise OverflowError
    return Fraction(written)


def _within_limits(value: Number) -> Number:
    if isinstance(value, Fraction):
        return value if _bits(value) <= MAX_BITS else _not_vanished(float(value))
    if not math.isfinite(value):
        raise OverflowError
    return value


def _written(value: Number) -> str:
    if isinstance(value, float):
        return f"{value or 0:.{DIGITS}g}"  # never -0
    if value.denominator == 1:
        return str(value.numerator)
    ends = 10**MOST_EXACT_PLACES % value.denominator == 0
    digits = MAX_BITS if ends else max(DIGITS, len(str(int(abs(value)))) + 2)
    decimal = Context(prec=digits, rounding=ROUND_HALF_UP).divide(Decimal(value.numerator), Decimal(value.denominator))
    return f"{decimal:f}" if ends else f"{decimal:g}"
