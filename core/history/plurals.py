"""English plurals, so that a search for either number of a noun finds both."""

MIN_LENGTH = 3  # of a form that is looked for

# The ending of a singular and that of its plural. A form that no text holds, such as "citie", does no harm.
_ENDINGS = [
    *((ending, f"{ending}es") for ending in ("s", "x", "z", "ch", "sh", "o")),
    ("", "s"),
    ("y", "ies"),
    ("f", "ves"),
    ("ife", "ives"),
    ("sis", "ses"),
    ("man", "men"),
    ("ix", "ices"),
    ("ex", "ices"),
    ("child", "children"),
]
_IRREGULAR = {"person": "people", "mouse": "mice", "foot": "feet", "tooth": "teeth", "goose": "geese"}
_IRREGULAR |= {plural: singular for singular, plural in _IRREGULAR.items()}
_NO_PLURALS = ("ss", "news")


def other_numbers(word: str) -> list[str]:
    """Return a word's possible singulars and plurals, except those that a prefix search finds anyway."""
    word = word.lower()
    forms = {_IRREGULAR.get(word, word)}
    for singular, plural in _ENDINGS:
        if word.endswith(singular):
            forms.add(word.removesuffix(singular) + plural)
        if word.endswith(plural) and not word.endswith(_NO_PLURALS):
            forms.add(word.removesuffix(plural) + singular)
    return sorted(form for form in forms if len(form) >= MIN_LENGTH and not form.startswith(word))
