"""Schemas against the JSON Schema Test Suite: python -m tests.long.schema_suite FOLDER [-v].

FOLDER is a clone of github.com/json-schema-org/JSON-Schema-Test-Suite. Its draft 2020-12 cases stand in for replies.
An invalid one must fail the check at a reply's end even without a mask, since a server may write anything.

At the suite's commit 44401e0, of the required and the optional cases:

    Schemas                                                    383   78
      refused for a reference to another file                   20    1
      refused because no value satisfies them                    9    0
    Invalid cases under the others                             473  463
      accepted                                                   0    0
    Valid cases                                                744  462
      refused for a malformed `format`, or a custom dialect     20    0
      that the grammar cannot write, in any order of keys        5   17

The last are keys that the schema does not list, leap seconds, and rare addresses and spaces.
"""

import json
import sys
import tempfile
from collections import Counter
from decimal import Decimal
from itertools import islice, permutations, product
from pathlib import Path

from llmchat.core.errors import LlmchatError
from llmchat.core.grammar.source import load_schema, read_schema
from llmchat.core.grammar.validation import first_fault
from tests.grammar.reference import accepts

MOST_SPELLINGS = 200


def spellings(value):
    """Its JSON with every digit as it was given; then with the keys in other orders, and 1.0 as 1."""
    if isinstance(value, Decimal):
        return [str(value), *([str(int(value))] if value == int(value) else [])]
    if isinstance(value, list):
        ways = (", ".join(items) for items in product(*map(spellings, value)))
        return [f"[{way}]" for way in islice(ways, MOST_SPELLINGS)]
    if isinstance(value, dict):
        members = [[f"{spellings(key)[0]}: {one}" for one in spellings(item)] for key, item in value.items()]
        ways = (", ".join(one) for order in permutations(members) for one in product(*order))
        return [f"{{{way}}}" for way in islice(ways, MOST_SPELLINGS)]
    return [json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()]


def outcomes(group, path):
    """(what happened, to what), for the schema and each of its cases."""
    path.write_text(spellings(group["schema"])[0], encoding="utf-8")
    try:
        grammar, schema = load_schema(str(path)), read_schema(str(path))
    except LlmchatError as error:
        if "localhost:1234" in str(group["schema"]) and "no value" not in str(error):
            yield "schemas refused, which refer to another file", str(error)
        elif any(case["valid"] for case in group["tests"]):
            yield "schemas refused for another reason", str(error)
        else:
            yield "schemas refused, which no case satisfies", str(error)
        return
    yield "schemas taken", None
    for case in group["tests"]:
        texts = spellings(case["data"])
        fault = first_fault(schema, texts[0])
        if not case["valid"]:
            yield ("invalid cases stopped", None) if fault else ("INVALID CASES ACCEPTED", texts[0])
        elif fault:
            yield "valid cases that fail the check", fault
        elif any(accepts(grammar, text) for text in texts):
            yield "valid cases that can be written", None
        else:
            yield "valid cases that the mask cannot write", texts[0]


def main(folder, verbose):
    cases, counts = Path(folder) / "tests" / "draft2020-12", Counter()
    with tempfile.TemporaryDirectory() as scratch:
        for file in sorted(cases.rglob("*.json")):
            part = "optional" if "optional" in file.relative_to(cases).parts else "required"
            for group in json.loads(file.read_text(encoding="utf-8"), parse_float=Decimal):
                for outcome, detail in outcomes(group, Path(scratch) / "schema.json"):
                    counts[outcome, part] += 1
                    if verbose and detail:
                        print(f"{outcome}: {file.name}: {group['description']}: {detail:.200}")
    print("| | Required | Optional |\n|---|---|---|")
    for outcome in sorted({outcome for outcome, _ in counts} | {"INVALID CASES ACCEPTED"}):
        print(f"| {outcome} | {counts[outcome, 'required']} | {counts[outcome, 'optional']} |")
    return not counts or any(outcome.isupper() for outcome, _ in counts)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], "-v" in sys.argv[2:]))
