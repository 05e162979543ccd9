"""Thinking and tool calls on the real SmolLM3-3B. Needs transformers.

python -m tests.long.smollm3 record            writes tests/vectors/thinking.jsonl
python -m tests.long.smollm3 think [MODEL]     three turns each with thinking off, on, and for at most 64 tokens
python -m tests.long.smollm3 calls [MODEL] [N] N sampled replies that should be calls

With Q4_K_M, all nine prompts of `think` had transformers' ids, `off` gave no thought, and each budget ended one at 64
tokens. All 38 replies of `calls` held a call, and every call was valid.
"""

import datetime
import json
import sys

import jsonschema
from transformers import AutoTokenizer

import llmchat
from tests.support import ROOT

NAME = "HuggingFaceTB/SmolLM3-3B"
BUDGET = 64
SYSTEM = {"role": "system", "content": "Answer in a few words."}
QUESTIONS = ["What is 2+2?", "And that times 3?", "Is that a prime?"]
ANSWERS = ["4", "It is 12, café.", "No."]
DAY = {"type": "string", "format": "date"}
FORECAST = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "day": DAY, "unit": {"enum": ["celsius", "fahrenheit"]}},
    "required": ["city"],
    "additionalProperties": False,
}
SUM = {
    "type": "object",
    "properties": {"numbers": {"type": "array", "items": {"type": "number"}}},
    "required": ["numbers"],
}
TOOLS = [
    {"name": "forecast", "description": "The weather in a city.", "parameters": FORECAST},
    {"name": "add", "description": "The sum of some numbers.", "parameters": SUM},
]
TASKS = [
    "What is the weather in Zürich?",
    "Add 17.5, 230 and -4.",
    "Weather in 東京 on 29 February 2027?",
    "Sum 8 and 9.",
]


def their_ids(tokenizer, messages, think, **variables):
    settings = {"add_generation_prompt": True, "enable_thinking": think != "off", **variables}
    return tokenizer.apply_chat_template(messages, **settings)["input_ids"]


def record():
    tokenizer, rows = AutoTokenizer.from_pretrained(NAME), []
    for think in ("off", "on"):
        messages = [SYSTEM]
        for question, answer in zip(QUESTIONS, ANSWERS, strict=True):
            messages = [*messages, {"role": "user", "content": question}]
            ids = their_ids(tokenizer, messages, think)
            rows.append({"think": think, "date": str(datetime.date.today()), "messages": messages, "ids": ids})
            messages = [*messages, {"role": "assistant", "content": answer}]
    lines = "".join(json.dumps(row) + "\n" for row in rows)
    (ROOT / "tests" / "vectors" / "thinking.jsonl").write_text(lines, encoding="utf-8")


def finished(reply):
    "".join(reply)
    return reply.finished


def think(name=NAME):
    tokenizer, faults = AutoTokenizer.from_pretrained(NAME), 0
    with llmchat.load(name) as model:
        for setting in ("off", "on", BUDGET):
            # We pass the thoughts back, as a front end would. transformers gets what should be kept of them: nothing.
            ours, kept = [], []
            for question in QUESTIONS:
                ours.append({"role": "user", "content": question})
                # A question that got no answer before the limit is joined to the next.
                unanswered = kept.pop()["content"] + "\n\n" if kept and kept[-1]["role"] == "user" else ""
                kept.append({"role": "user", "content": unanswered + question})
                stream = model.chat(ours, think=setting, max_tokens=BUDGET + 16, seed=1)
                reply = finished(stream)
                same = reply.prompt_ids == their_ids(tokenizer, kept, setting)
                clean = "think>" not in reply.text + reply.reasoning
                obeyed = {"off": not reply.reasoning, "on": bool(reply.reasoning)}.get(
                    setting, 0 < reply.reasoning_tokens <= BUDGET and bool(reply.text)
                )
                faults += not (same and clean and obeyed)
                print(
                    f"{setting}: same prompt {same}; thought {reply.reasoning_tokens}; {reply.text[:70]!r}", flush=True
                )
                ours += stream.messages
                kept += [{"role": "assistant", "content": reply.text}] if reply.text else []
    return faults


def calls(name=NAME, count=100):
    schemas, valid = {tool["name"]: tool["parameters"] for tool in TOOLS}, 0
    with llmchat.load(name) as model:
        tasks = (TASKS[index % len(TASKS)] for index in range(int(count)))
        for reply in model.batch(tasks, tools=TOOLS, think="off", temp=1, max_tokens=100):
            for call in reply.tool_calls:
                jsonschema.validate(call.arguments, schemas[call.name], format_checker=jsonschema.FormatChecker())
            valid += bool(reply.tool_calls)
            print(reply.seed, [(call.name, call.arguments) for call in reply.tool_calls], repr(reply.text), flush=True)
    print(f"{valid} of {count} replies hold calls, all valid")
    return 0 if valid else 1


if __name__ == "__main__":
    sys.exit({"record": record, "think": think, "calls": calls}[sys.argv[1]](*sys.argv[2:]))
