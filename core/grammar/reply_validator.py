"""Validating a whole reply against its JSON Schema, and each tool call against its tool's, for any backend."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from llmchat.core.text import one_line
from llmchat.core.values.events import Event, Finished
from llmchat.core.values.messages import ToolCall
from llmchat.core.values.request import Request, Tool


def call_fault(call: ToolCall, offered: Iterable[Tool]) -> str | None:
    """Return why the call is not valid, or None if it is."""
    from llmchat.core.grammar.validation import arguments_fault  # a plain chat does without it

    name = one_line(call.name, 80)
    tool = next((tool for tool in offered if tool.name == call.name), None)
    if tool is None:
        return f"There is no tool {name}."
    fault = arguments_fault(tool, call.arguments)
    return fault and f"The call of {name} does not satisfy its schema: {fault}."


class ReplyValidator:
    """Validates the replies of one turn. An invalid call is passed on only to a toolbox, which tells the model."""

    def __init__(self, request: Request) -> None:
        self._offered, schema = request.tools.offered, request.options.json_schema
        self._schema = None
        if schema:
            from llmchat.core.grammar.source import read_schema

            self._schema = read_schema(schema)  # now, since its file may change during the reply
        self._said_before = ""  # a server may write text beside its calls too, and a pipe gets all of it

    def validated(self, events: Iterable[Event], goes_on: Callable[[Finished], bool]) -> Iterator[Event]:
        """Yield one reply's events. `goes_on` tells whether a toolbox is going to answer its calls."""
        withheld: list[ToolCall] = []
        problem = None
        for event in events:
            if isinstance(event, ToolCall) and (fault := call_fault(event, self._offered)):
                withheld.append(event)
                problem = problem or f"{fault} Ask again, or simplify the tool."
            elif not isinstance(event, Finished):
                yield event
            elif goes_on(event):
                self._said_before += event.text
                yield from withheld
                yield replace(event, invalid_calls=tuple(withheld))
            else:
                parts = tuple(part for part in event.message.parts if part not in withheld)
                problem = problem or self._answer_fault(event)
                yield replace(event, message=replace(event.message, parts=parts), invalid=problem)

    def _answer_fault(self, finished: Finished) -> str | None:
        if self._schema is None or finished.incomplete or finished.tool_calls:
            return None
        from llmchat.core.grammar.validation import first_fault

        fault = first_fault(self._schema, f"{self._said_before}\n{finished.text}")
        return fault and f"The reply does not satisfy its JSON Schema: {fault}. Ask again, or simplify the schema."
