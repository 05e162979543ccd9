"""llmchat import"""

import sys
from argparse import Namespace

from llmchat.cli.status import Status
from llmchat.cli.streams import say
from llmchat.core.chat.importing import import_and_describe
from llmchat.core.errors import LlmchatError


def run(args: Namespace) -> None:
    with Status() as status:
        result = import_and_describe(sys.stdin.buffer if args.file == "-" else args.file, status)
    print(result.headline)
    for note in result.notes:
        say(note)
    if result.problem:
        raise LlmchatError(result.problem)
