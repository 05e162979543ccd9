"""A count in each of Word's numbering styles, by ECMA-376, 17.18.59. An unknown style gives digits."""

from collections.abc import Callable
from functools import partial
from string import ascii_lowercase

_LAST_SPELLED = 3999  # larger counts stay digits

_ROMAN = {"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40}
_ROMAN |= {"x": 10, "ix": 9, "v": 5, "iv": 4, "i": 1}
_HEBREW = dict(zip("תשרקצפעסנמלכיטחזוהדגבא", [400, 300, 200, *range(100, 9, -10), *range(9, 0, -1)], strict=True))
_RUSSIAN = "абвгдежзиклмнопрстуфхцчшщыэюя"
_HAN = "〇一二三四五六七八九"
_UNITS = [
    *("", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"),
    *("thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen"),
]
_TENS = ["", "", "twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
_ODD_ORDINALS = {"one": "first", "two": "second", "three": "third", "five": "fifth", "eight": "eighth"}
_ODD_ORDINALS |= {"nine": "ninth", "twelve": "twelfth", "ty": "tieth"}


def spelled(count: int, style: str) -> str:
    if style == "none":
        return ""
    return _STYLES[style](count) if style in _STYLES and 1 <= count <= _LAST_SPELLED else _digits(count, style)


def _digits(count: int, style: str) -> str:
    return f"{count:02}" if style == "decimalZero" else str(count)


def _doubling(letters: str, count: int) -> str:
    """Count on after the last letter with aa, bb and so on."""
    rounds, letter = divmod(count - 1, len(letters))
    return letters[letter] * (rounds + 1)


def _cycling(letters: str, count: int) -> str:
    """Start again after the last letter."""
    return letters[(count - 1) % len(letters)]


def _limited(signs: str, count: int) -> str:
    """Go on with digits after the last sign."""
    return signs[count - 1] if count <= len(signs) else str(count)


def _in_digits(digits: str, count: int) -> str:
    return "".join(digits[int(digit)] for digit in str(count))


def _additive(worths: dict[str, int], count: int) -> str:
    text = ""
    for letters, worth in worths.items():
        times, count = divmod(count, worth)
        text += letters * times
    return text


def _hebrew(count: int) -> str:
    """Write 15 and 16 as 9 + 6 and 9 + 7, as is the custom."""
    return _additive(_HEBREW, count).replace("יה", "טו").replace("יו", "טז")


def _with_powers(digits: str, powers: str, count: int, *, zero: str = "", writes_one: bool = False) -> str:
    """Write each digit with its power of ten, as 二十三 is 23. Chinese marks a gap with `zero`."""
    text = ""
    for power, digit in reversed(list(enumerate(map(int, reversed(str(count)))))):
        if digit:
            is_implied = digit == 1 and power and not writes_one and (not zero or count < 20)
            text += ("" if is_implied else digits[digit]) + (powers[power - 1] if power else "")
        elif count % 10**power and not text.endswith(zero):
            text += zero
    return text


def _han_below_100(count: int) -> str:
    return _with_powers(_HAN, "十", count) if count < 100 else _in_digits("○" + _HAN[1:], count)


def _cardinal(count: int) -> str:
    for worth, word in ((1000, "thousand"), (100, "hundred")):
        if count >= worth:
            return f"{_cardinal(count // worth)} {word} {_cardinal(count % worth)}".strip()
    return _UNITS[count] if count < 20 else f"{_TENS[count // 10]}-{_UNITS[count % 10]}".strip("-")


def _ordinal(count: int) -> str:
    words = _cardinal(count)
    endings = (words.removesuffix(end) + ordinal for end, ordinal in _ODD_ORDINALS.items() if words.endswith(end))
    return next(endings, words + "th")


def _run(first: str, length: int) -> str:
    """Return so many characters that follow each other in Unicode."""
    return "".join(chr(ord(first) + step) for step in range(length))


_AIUEO = "アイウエオカキクケコサシスセソタチツテトナニヌネノハヒフヘホマミムメモヤユヨラリルレロワヲン"
_IROHA = "イロハニホヘトチリヌルヲワカヨタレソツネナラムウヰノオクヤマケフコエテアサキユメミシヱヒモセスン"
_HALF_WIDTH_AIUEO = _run("ｱ", 44) + "ｦﾝ"
_STEMS, _BRANCHES = "甲乙丙丁戊己庚辛壬癸", "子丑寅卯辰巳午未申酉戌亥"
_STYLES: dict[str, Callable[[int], str]] = {
    "lowerLetter": partial(_doubling, ascii_lowercase),
    "upperLetter": partial(_doubling, ascii_lowercase.upper()),
    "lowerRoman": partial(_additive, _ROMAN),
    "upperRoman": lambda count: _additive(_ROMAN, count).upper(),
    "ordinal": lambda count: f"{count}{_ordinal(count)[-2:]}",
    "cardinalText": lambda count: _cardinal(count).capitalize(),
    "ordinalText": lambda count: _ordinal(count).capitalize(),
    "hex": "{:X}".format,
    "numberInDash": "- {} -".format,
    "chicago": partial(_doubling, "*†‡§"),
    "decimalEnclosedCircle": partial(_limited, _run("①", 20)),
    "decimalEnclosedCircleChinese": partial(_limited, _run("①", 10)),
    "decimalEnclosedParen": partial(_limited, _run("⑴", 20)),
    "decimalEnclosedFullstop": partial(_limited, _run("⒈", 20)),
    **dict.fromkeys(("decimalFullWidth", "decimalFullWidth2"), partial(_in_digits, _run("０", 10))),
    "russianLower": partial(_doubling, _RUSSIAN),
    "russianUpper": partial(_doubling, _RUSSIAN.upper()),
    "hebrew1": _hebrew,
    "hebrew2": lambda count: "ת" * ((count - 1) // 22) + _cycling("".join(reversed(_HEBREW)), count),
    "arabicAlpha": partial(_doubling, "أبتثجحخدذرزسشصضطظعغفقكلمنهوي"),
    "arabicAbjad": partial(_doubling, "أبجدهوزحطيكلمنسعفصقرشتثخذضظغ"),
    "hindiNumbers": partial(_in_digits, _run("०", 10)),
    "hindiVowels": partial(_doubling, _run("क", 37)),  # the standard has these two the wrong way round, as Word does
    "hindiConsonants": partial(_doubling, _run("अ", 16)),
    "thaiNumbers": partial(_in_digits, _run("๐", 10)),
    "thaiLetters": partial(_doubling, "กขคงจฉชซฌญฎฏฐฑฒณดตถทธนบปผฝพฟภมยรลวศษสหฬอฮ"),
    **dict.fromkeys(("chineseCounting", "taiwaneseCounting"), _han_below_100),
    "chineseCountingThousand": partial(_with_powers, _HAN, "十百千", zero="〇"),
    "taiwaneseCountingThousand": partial(_with_powers, _HAN, "十百千", zero="零"),
    "chineseLegalSimplified": partial(_with_powers, "零壹贰叁肆伍陆柒捌玖", "拾佰仟", zero="零", writes_one=True),
    "ideographLegalTraditional": partial(_with_powers, "零壹貳參肆伍陸柒捌玖", "拾佰仟", zero="零", writes_one=True),
    **dict.fromkeys(("ideographDigital", "japaneseDigitalTenThousand"), partial(_in_digits, _HAN)),
    "taiwaneseDigital": partial(_in_digits, "○" + _HAN[1:]),
    "ideographEnclosedCircle": partial(_limited, _run("㈠", 10)),
    "ideographTraditional": partial(_limited, _STEMS),
    "ideographZodiac": partial(_limited, _BRANCHES),
    "ideographZodiacTraditional": lambda count: _cycling(_STEMS, count) + _cycling(_BRANCHES, count),
    "japaneseCounting": partial(_with_powers, _HAN, "十百千"),
    "japaneseLegal": partial(_with_powers, "〇壱弐参四伍六七八九", "拾百阡", writes_one=True),
    "aiueoFullWidth": partial(_cycling, _AIUEO),
    "aiueo": partial(_cycling, _HALF_WIDTH_AIUEO),
    "irohaFullWidth": partial(_cycling, _IROHA),
    "iroha": partial(_cycling, _IROHA.translate(str.maketrans(_AIUEO, _HALF_WIDTH_AIUEO))),
    "ganada": partial(_cycling, "가나다라마바사아자차카타파하"),
    "chosung": partial(_cycling, "ㄱㄴㄷㄹㅁㅂㅅㅇㅈㅊㅋㅌㅍㅎ"),
    "koreanDigital": partial(_in_digits, "영일이삼사오육칠팔구"),
    "koreanDigital2": partial(_in_digits, "零" + _HAN[1:]),
    "koreanCounting": partial(_with_powers, "영일이삼사오육칠팔구", "십백천"),
}
