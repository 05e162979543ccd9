"""A reply in the background gives way to the one in view, and is the same reply all the same."""

from llmchat.core.config.options import ReplyOptions
from llmchat.core.values.events import Piece, Progress
from llmchat.core.values.messages import Message
from llmchat.core.values.request import Request, Signals
from tests.decode.babbling import babble, finish
from tests.scripted import model_over


def asking(text):
    return Request((Message.of("user", text),), ReplyOptions(seed=0, no_speculate=True, max_tokens=3))


def test_a_prompt_in_the_background_is_not_read_until_the_reply_in_view_has_ended():
    alone = model_over(babble)
    expected, long = finish(alone.reply(asking("in view " * 40), Signals())), asking("x" * 2000)

    model, signals = model_over(babble), Signals()
    signals.background.set()
    behind = model.reply(long, signals)
    assert isinstance(next(behind), Progress)
    fed, passes = model.engine.fed, model.engine.passes
    assert finish(model.reply(asking("in view " * 40), Signals())).ids == expected.ids
    assert model.engine.fed - fed <= alone.engine.fed and model.engine.passes - passes <= alone.engine.passes
    assert finish(behind).ids == finish(alone.reply(long, Signals())).ids


def test_a_reply_in_the_background_decodes_in_the_passes_of_the_one_in_view():
    model, signals = model_over(lambda tokens: [float(token == ord("a")) * 99 for token in range(259)]), Signals()
    signals.background.set()
    behind = model.reply(asking("behind"), signals)
    next(event for event in behind if isinstance(event, Piece))
    finish(model.reply(asking("in view"), Signals()))
    passes = model.engine.passes
    assert list(behind)[-1].text == "aaa" and model.engine.passes == passes
