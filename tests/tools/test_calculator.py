"""The calculator, as a model calls it."""

import random
import threading
from fractions import Fraction

import pytest

from llmchat.core.config.settings import Settings
from llmchat.core.tools.sources import ToolSources
from llmchat.core.values.messages import ToolCall


def answer(expression):
    box = ToolSources(Settings(), lambda: None).toolbox(["calculator"])
    return box.run(ToolCall("calculate", {"expression": expression}), threading.Event()).text


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        ("0.1 + 0.2", "0.3"),
        ("2^3^2 − 3×4", "500"),
        ("2 * 3^2", "18"),
        ("123456789 * 987654321987", "121932631234487119743"),
        ("round(sqrt(2), 3) + factorial(4)", "25.414"),
        ("round(2.5) + round(-0.5) * 10 + round(1250, -2)", "1293"),
        ("round(2.675, 2)", "2.68"),
        ("123456789012345678 * 10 / 10", "123456789012345678"),
        ("ceil(1.1*100)", "110"),
        ("floor(4.35*100)", "435"),
        ("round(19.99*2.5, 2)", "49.98"),
        ("0.3 % 0.1", "0"),
        ("0.3 // 0.1", "3"),
        ("100.10-100", "0.1"),
        ("12345678901234567.89 + 0.01", "12345678901234567.9"),
        ("1/3*3", "1"),
        ("2/3", "0.666666666666667"),
        ("10^20 / 3", "33333333333333333333.33"),
        ("2^-2 + 1.1^2", "1.46"),
        ("1.5e-3 * 1E3", "1.5"),
        ("round(1000 * (1 + 0.05/365)^(365*30), 2)", "4481.23"),
        ("sqrt(1.21) * 100 - 110", "0"),
        ("sqrt(2)^2 - 2", "0"),
        ("floor(1000^(1/3)) + floor(log(1000, 10))", "13"),
        ("factorial(6/2)", "6"),
        ("200 * 15% + 10", "40"),
        ("200*15%-10", "20"),
        ("15% * 200", "30"),
        ("200 / 50%", "400"),
        ("(10 + 5)% * 200", "30"),
        ("200 * (1 + 10% - 2.5%)", "215"),
        ("17 % 5 + 17%5 + 7 % (-3)", "2"),
        ("round(3.14159,2) + max(1,2)", "5.14"),
        ("max(1, 200, 950)", "950"),
        ("sin(30 deg) + cos(60°) + sin(radians(30)) + sin(30 degrees)", "2"),
        ("degrees(asin(0.5))", "30"),
        ("sin(pi) + cos(90°) + tan(180°)", "0"),
        ("tan(45°)", "1"),
        ("sin(2)", "0.909297426825682"),
        ("sin(30)", "0.5 if the angle is in degrees; -0.988031624092862 if it is in radians"),
        ("tan(90)", "No value if the angle is in degrees; -1.99520041220824 if it is in radians"),
        ("tan(90°)", "Error: That has no real value."),
        ("0.5^100000", "Error: The result is too close to zero to be worked out."),
        ("1/0", "Error: That divides by zero."),
        ("(-8)^0.5", "Error: That has no real value."),
        *(
            (huge, "Error: The result is too large.")
            for huge in ("9^9^9^9", "factorial(10^9)", "1e3000 * 1e3000", "1e999999999", "exp(1000)")
        ),
    ],
)
def test_the_calculator(expression, result):
    assert answer(expression) == result


@pytest.mark.parametrize(
    "text", ["__import__('os')", "(1).real", "'a' * 9", "[1][0]", "1,000", "x", "-" * 999 + "x", ""]
)
def test_the_calculator_runs_nothing_else(text):
    assert "not an arithmetic expression" in answer(text)


def test_the_calculator_agrees_with_fractions():
    rng = random.Random(0)
    for _ in range(100):
        a, b, c, d = (rng.randint(1, 999) for _ in range(4))
        exact = Fraction(a) - Fraction(b * c, d) + Fraction(-a + d) ** 2
        assert float(answer(f"{a} - {b}*{c}/{d} + (-{a}+{d})^2")) == pytest.approx(exact, rel=1e-12)


def test_sums_of_money_agree_with_whole_cents():
    def money(cents):
        return f"{cents // 100}.{cents % 100:02}"

    rng = random.Random(0)
    for _ in range(200):
        price, coin, rate = rng.randrange(10 ** rng.randint(2, 18)), rng.randint(1, 500), rng.randint(1, 99)
        assert answer(f"floor({money(price)} * 100)") == answer(f"ceil({money(price)} * 100)") == str(price)
        assert answer(f"{money(price)} % {money(coin)} * 100") == str(price % coin)
        assert answer(f"round({money(price)} * {rate}%, 2) * 100") == str((price * rate + 50) // 100)


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("max(1,200, 950)", "comma in 1,200"),
        ("min(950,1,200,000.50)", "comma in 1,200,000"),
        ("log(1,000)", "comma in 1,000"),
        ("max(1,5, 2)", "comma in 1,5"),
        ("200 + 15%", "what the percentage is of"),
        ("7 % -3", "% is unclear"),
    ],
)
def test_what_has_two_readings_is_refused(expression, cause):
    assert answer(expression).startswith("Error:") and cause in answer(expression)
