"""Small exports in the shapes of other programs, written for these tests after what public importers read."""

import html
import io
import json
import zipfile

from llmchat.core.values.openai_shape import data_url
from tests.history.helpers import PICTURE

MARCH = 1709294400  # 2024-03-01, 12:00 UTC


def chatgpt_node(parent, role, content, second=0, recipient="all", name=None, **metadata):
    if isinstance(content, str):
        content = {"content_type": "text", "parts": [content]}
    message = {"author": {"role": role, "name": name}, "create_time": second and MARCH + second + 0.5}
    return {"parent": parent, "message": message | {"content": content, "recipient": recipient, "metadata": metadata}}


def chatgpt():
    """Custom instructions, a picture, a thought, a run of Python, a citation, and a retry that was left again."""
    node, hidden = chatgpt_node, {"is_visually_hidden_from_conversation": True}
    instructions = {"content_type": "user_editable_context", "user_profile": "I bake.", "user_instructions": "Use g."}
    pointer = {"content_type": "image_asset_pointer", "asset_pointer": "sediment://file_00ab"}
    uploads = [{"id": "file_00ab", "name": "loaf.png"}, {"id": "file-Zz9", "name": "recipe.pdf"}]
    asked = {"content_type": "multimodal_text", "parts": [pointer, "How much flour?"]}
    thoughts = {"content_type": "thoughts", "thoughts": [{"summary": "Scaling", "content": "Double it."}]}
    cite = "\ue200cite\ue202turn0search1\ue201"
    references = [{"matched_text": cite, "alt": "([Mill](https://mill.test))"}]
    answer = f'500 g of \ue200entity\ue202["food","rye",0]\ue201. {cite}'
    mapping = {
        "root": {"parent": None, "message": None},
        "s": node("root", "system", "", **hidden),
        "i": node("s", "user", instructions, **hidden),
        "q": node("i", "user", asked, 1, attachments=uploads),
        "retry": node("q", "assistant", "A pound.", 9),
        "t": node("q", "assistant", thoughts, 2, model_slug="o3"),
        "recap": node("t", "assistant", {"content_type": "reasoning_recap", "content": "Thought for 2s"}, 3),
        "call": node("recap", "assistant", {"content_type": "code", "text": "250 * 2"}, 4, recipient="python"),
        "result": node("call", "tool", {"content_type": "execution_output", "text": "500"}, 5, name="python"),
        "a": node("result", "assistant", answer, 6, model_slug="o3", content_references=references),
    }
    head = {"title": "Crème brûlée", "create_time": MARCH + 0.25, "update_time": MARCH + 60.0, "id": "c-1"}
    bread = head | {"mapping": mapping, "current_node": "a", "default_model_slug": "gpt-4o", "pinned_time": MARCH}
    return [bread, {"title": None, "create_time": MARCH, "id": "c-2"}]


def zipped(files, method=zipfile.ZIP_DEFLATED):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", method) as packed:
        for name, content in files.items():
            packed.writestr(name, content if isinstance(content, bytes) else json.dumps(content))
    return data.getvalue()


def chatgpt_zip(picture="file_00ab.dat", folder=""):
    bread, empty = chatgpt()
    files = {"conversations-000.json": [bread], "conversations-001.json": [empty], "user.json": {"id": "u"}}
    return zipped({folder + name: content for name, content in (files | {picture: PICTURE.data}).items()})


def claude():
    """An attachment, a thought, a call inside a reply, and an edited question."""

    def message(id, parent, sender, minute, *content, **more):
        blocks = [{"type": "text", "text": block} if isinstance(block, str) else block for block in content]
        head = {"uuid": id, "parent_message_uuid": parent, "sender": sender, "text": "not this"}
        return head | {"created_at": f"2024-03-01T12:0{minute}:00.000000Z", "content": blocks, **more}

    root = "00000000-0000-4000-8000-000000000000"
    attached = {"attachments": [{"file_name": "log.txt", "extracted_content": "E42"}]}
    files = {"files": [{"file_name": "log.txt"}, {"file_name": "screen.png"}]}
    loop = [
        {"type": "thinking", "thinking": "Look it up."},
        "Searching.",
        {"type": "tool_use", "id": "t1", "name": "web_search", "input": {"query": "E42"}},
        {
            "type": "tool_result",
            "tool_use_id": "t1",
            "name": "web_search",
            "content": [{"type": "text", "text": "Ink"}],
        },
        "Add ink.",
    ]
    messages = [
        message("m1", root, "human", 0, "What is wrong?", **attached, **files),
        message("m2", "m1", "assistant", 1, *loop),
        message("m3", "m2", "human", 2, "Which colour?"),
        message("m4", "m2", "human", 3, "Which brand?"),
    ]
    times = {"created_at": "2024-03-01T12:00:00.000000Z", "updated_at": "2024-03-01T12:03:00.000000+00:00"}
    return [{"uuid": "k-1", "name": "Printer", **times, "chat_messages": messages}]


def open_webui():
    """One reply with its thought and call as HTML in the text, and a sibling with them as `output`."""
    files = [
        {"type": "image", "url": data_url(PICTURE)},
        {"type": "file", "name": "tides.md", "file": {"data": {"content": "High at 6"}}},
        {"type": "collection", "name": "Almanac"},
    ]
    arguments, result = (html.escape(json.dumps(text)) for text in ('{"port": "Brest"}', "6 < 7"))
    older = (
        '<details type="reasoning" done="true" duration="2">\n<summary>Thought for 2 seconds</summary>\n'
        "&gt; Ask the\n&gt; table.\n</details>\n"
        f'<details type="tool_calls" done="true" id="c1" name="tide" arguments="{arguments}" result="{result}">\n'
        "<summary>Tool Executed</summary>\n</details>\nAt six."
    )
    output = [
        {"type": "reasoning", "content": [{"type": "output_text", "text": "Ask the\ntable."}]},
        {"type": "function_call", "call_id": "c1", "name": "tide", "arguments": '{"port": "Brest"}'},
        {"type": "function_call_output", "call_id": "c1", "output": [{"type": "input_text", "text": "6 < 7"}]},
        {"type": "message", "content": [{"type": "output_text", "text": "At six."}]},
    ]
    reply = {"parentId": "q", "role": "assistant", "model": "qwen3:8b"}
    messages = {
        "q": {"parentId": None, "role": "user", "content": "When?", "files": files, "timestamp": MARCH},
        "a": reply | {"content": older, "timestamp": MARCH + 5},
        "b": reply | {"content": "", "output": output, "timestamp": MARCH + 9},
    }
    chat = {"title": "Tides", "params": {"system": "Be a sailor."}, "timestamp": MARCH * 1000}
    chat["history"] = {"currentId": "a", "messages": messages}
    return [{"id": "w-1", "title": "Tides", "chat": chat, "created_at": MARCH, "updated_at": MARCH + 9, "pinned": True}]


def sharegpt():
    def talk(*turns, **more):
        return {"conversations": [{"from": who, "value": text} for who, text in turns], **more}

    call = json.dumps({"name": "roll", "arguments": {"sides": 6}})
    return [
        talk(
            ("system", "Be fair."), ("human", "Roll"), ("function_call", call), ("observation", "4"), ("gpt", "Four.")
        ),
        talk(("human", "Ça va ?"), ("gpt", "Oui."), id="x_1", system="En français."),
    ]


SAMPLES = {"chatgpt": chatgpt, "claude": claude, "open_webui": open_webui, "sharegpt": sharegpt}
