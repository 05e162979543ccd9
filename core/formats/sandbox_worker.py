"""The process in which a model's Jinja template runs. It is started as a script, and imports nothing of ours.

Each line on stdin is a JSON request, and each line on stdout its answer. Jinja's sandbox keeps a template from
Python's objects and from files, but not from looping for ever or asking for all memory: hence a process.
"""

import faulthandler
import json
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import Any, NoReturn

# The first two choices pass over an escaped backslash, and a real character that is written as two surrogates.
_ESCAPED_STAND_IN = re.compile(r"\\\\|\\ud[89ab]..\\ud[c-f]..|\\u(d[c-f][0-9a-f]{2})")


def _with_stand_ins(escaped: str) -> str:
    return _ESCAPED_STAND_IN.sub(lambda found: chr(int(found[1], 16)) if found[1] else found[0], escaped)


class _Text(str):
    """A string whose repr keeps the stand-ins of quoted text, for templates that print whole objects."""

    def __repr__(self) -> str:
        return _with_stand_ins(super().__repr__())


def _with_plain_repr(value: Any) -> Any:
    if isinstance(value, dict):
        return {_Text(key): _with_plain_repr(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_plain_repr, value))
    return _Text(value) if isinstance(value, str) else value


def _raise_exception(message: str) -> NoReturn:
    raise ValueError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return _with_stand_ins(json.dumps(value, ensure_ascii=ensure_ascii, **options))  # Jinja's own escapes HTML


@cache
def _compile(source: str) -> Callable[..., str]:
    """Compile a template in the environment that transformers gives it."""
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    jinja.filters["tojson"] = _to_json
    jinja.globals.update(raise_exception=_raise_exception)
    # `generation` blocks mark a reply for training, and print what they hold.
    source = re.sub(r"(\{%[-+]?\s*(?:end)?)generation(?=\s*[-+]?%\})", r"\1with", source)
    return jinja.from_string(source).render


def _answer(request: dict[str, Any], characters: int) -> dict[str, str]:
    try:
        variables = _with_plain_repr(request["variables"])
        today = datetime.fromisoformat(variables.pop("today")) if "today" in variables else datetime.now()
        text = _compile(request["source"])(variables, strftime_now=today.strftime)
    except MemoryError:
        sys.exit(1)
    except Exception as error:
        line = f" (line {error.lineno})" if hasattr(error, "lineno") else ""
        return {"error": f"{error!s:.300}{line}"}
    return {"text": text} if len(text) <= characters else {"error": f"it wrote more than {characters:,} characters"}


def main() -> None:
    import jinja2.sandbox  # noqa: F401  (before the clock starts, since a cold disk is no fault of the template)

    seconds, memory, characters = float(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    if sys.platform != "win32":
        import resource

        with suppress(ValueError, OSError):  # macOS refuses; the parent watches too
            resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
    for line in sys.stdin.buffer:
        faulthandler.dump_traceback_later(seconds, exit=True)
        answer = json.dumps(_answer(json.loads(line), characters))
        faulthandler.cancel_dump_traceback_later()
        print(answer, flush=True)


if __name__ == "__main__":
    sys.path[:] = sys.argv[4:]
    main()
