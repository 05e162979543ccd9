"""Replies without an engine: a model that wants to say a script, and says what it may instead where it must."""

from random import Random

import numpy as np

from llmchat.core.config.options import ReplyOptions
from llmchat.core.decode.reply.reply import Reply
from llmchat.core.formats.load import choose_format
from llmchat.core.tokenizers import splits
from llmchat.core.tokenizers.alphabet import ALPHABET
from llmchat.core.tokenizers.tokenizer import Tokenizer
from llmchat.core.tokenizers.vocabulary import CONTROL, NORMAL, USER_DEFINED, Vocabulary
from llmchat.core.values.events import Piece
from llmchat.core.values.messages import ToolCall
from llmchat.core.values.openai_shape import read_messages, read_tool
from llmchat.core.values.request import Request, Signals, Tools
from tests.formats.byte_vocabulary import chat

# Tokens that straddle the edges of markers and of arguments.
LONGER = ["<th", "ink", "</", ">\n", ">\n\n", ">A", ">s", '>{"', "\n\n", '{"', '"}', "}}", "}}\n", '":', "\n</", " to"]


class Speaker:
    def __init__(self, template, control=(), defined=(), eos="<|im_end|>"):
        longer = ["".join(ALPHABET[byte] for byte in text.encode()) for text in LONGER]
        tokens = [*ALPHABET, *longer, *control, *defined]
        kinds = [NORMAL] * (256 + len(longer)) + [CONTROL] * len(control) + [USER_DEFINED] * len(defined)
        vocabulary = Vocabulary(tokens, kinds, (splits.GPT2,), eos=tokens.index(eos), chat_template=template)
        self.tokenizer = Tokenizer(vocabulary)
        self.format = choose_format(self.tokenizer)

    def prompt(self, messages=None, **settings):
        return self.format.encode(messages or chat("Hi"), self.tokenizer, **settings)

    def text(self, ids):
        """Return the text with the names of its markers."""
        names, pieces = self.tokenizer.marker_names, self.tokenizer.pieces
        return b"".join(names[id].encode() if id in names else pieces[id] for id in ids).decode(errors="replace")

    def tokens(self, script, dice=None):
        """Spell the text in single bytes, or with `dice` in any tokens."""
        ids = []
        for part in self.tokenizer.markup.split(script):
            data = b"" if isinstance(part, int) else part.encode()
            ids += [] if data else [part]
            while data:
                fitting = [256 + i for i, text in enumerate(LONGER) if dice and data.startswith(text.encode())]
                ids.append(dice.choice([*fitting, *fitting, data[0]]) if dice else data[0])
                data = data[len(self.tokenizer.pieces[ids[-1]]) :]
        return ids

    def begin(self, messages=None, tools=(), start=None, signals=None, choice=None, **options):
        offered = Tools(tuple(map(read_tool, tools)), **choice or {})
        request = Request(read_messages(messages or chat("Hi")), ReplyOptions(**options), offered, start=start)
        prompt = self.prompt(request.messages, tools=offered.offered, think=request.options.think)
        return Said(self, Reply(request, prompt, self.tokenizer, signals or Signals()))

    def say(self, script, dice=None, end=True, **settings):
        """Every token of the script must be allowed."""
        said = self.begin(**settings)
        said.write(script, dice)
        if end and not said.reply.stop_reason:
            said.add(self.tokenizer.eos)
        return said.finish()


class Said:
    def __init__(self, speaker, reply):
        self.speaker, self.reply, self.ids, self.events = speaker, reply, [], []
        for token in reply.start_ids:
            self.add(token, given=True)

    def add(self, token, given=False):
        assert given or self.reply.allows(token), f"{self.script!r} refuses {self.speaker.text([token])!r}"
        self.ids.append(token)
        self.events += self.reply.add(token)

    def write(self, script, dice=None):
        for token in self.speaker.tokens(script, dice):
            if not self.reply.stop_reason:
                self.add(token)
        return self

    def think(self, words):
        """Think until the thought is forced to close."""
        for token in self.speaker.tokens(words):
            if self.reply.forced():
                break
            self.add(token)
        for token in self.reply.forced():
            assert np.flatnonzero(self.reply.allowed()).tolist() == [token]
            self.add(token)
        return self

    def babble(self, seed, most=3000, each=lambda: None):
        """Draw any tokens that are allowed, with a liking for those that close something."""
        dice, tokenizer = Random(seed), self.speaker.tokenizer
        closes = [piece[:1] in b"\"'}])" or id in tokenizer.marker_names for id, piece in enumerate(tokenizer.pieces)]
        wish = []
        while not self.reply.stop_reason and len(self.ids) < most:
            each()
            allowed = np.flatnonzero(self.reply.allowed()).tolist() if self.reply.constrains else range(tokenizer.size)
            if not wish and len(allowed) > 150 and dice.random() < 0.2:
                wish = list(b"\n</parameter>")
            if wish and wish[0] in allowed:
                self.add(wish.pop(0))
                continue
            wish = []
            self.add(dice.choices(allowed, [8 if closes[token] else 1 for token in allowed])[0])
        return self.finish()

    def finish(self):
        self.events += self.reply.finish()
        return self

    def streamed(self, reasoning=False):
        return b"".join(one.data for one in self.events if isinstance(one, Piece) and one.reasoning == reasoning)

    @property
    def script(self):
        return self.speaker.text(self.ids)

    @property
    def parts(self):
        return self.reply.message.reasoning, self.reply.message.text

    @property
    def calls(self):
        assert self.reply.message.all(ToolCall) == [event for event in self.events if isinstance(event, ToolCall)]
        return [(call.name, call.arguments) for call in self.reply.message.all(ToolCall)]
