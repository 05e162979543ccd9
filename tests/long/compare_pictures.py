"""SmolVLM's greedy replies on ten drawn pictures, against transformers'.

python tests/long/compare_pictures.py record FOLDER    where torch and transformers are
python tests/long/compare_pictures.py compare FOLDER

With `--quant none`, the prompts' ids and the replies of up to 24 tokens are the same.
"""

import json
import sys
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTION = "What does the picture show?"
TOKENS = 24
PICTURES = [  # most are narrow, for fewer tiles
    ("circle.png", (800, 200), "ellipse", "red", ""),
    ("square.png", (200, 800), "rectangle", "blue", ""),
    ("sign.jpg", (1001, 241), "rectangle", "yellow", "STOP"),
    ("price.webp", (640, 150), None, "black", "Total: $42"),
    ("clear.png", (900, 220), "ellipse", "green", "GO"),
    ("turned.jpg", (600, 150), None, "purple", "Hello"),
    ("large.png", (3000, 700), "ellipse", "orange", "Sun"),
    ("tiny.png", (64, 16), "rectangle", "black", ""),
    ("wide.png", (700, 330), "ellipse", "pink", "7"),
    ("photo.png", (640, 480), "rectangle", "brown", "Box"),
]


def draw(folder):
    for name, (width, height), shape, colour, text in PICTURES:
        clear = name == "clear.png"
        picture = Image.new("RGBA" if clear else "RGB", (width, height), (0, 0, 0, 0) if clear else "white")
        pen, side, exif = ImageDraw.Draw(picture), min(width, height), Image.Exif()
        if shape:
            getattr(pen, shape)((side * 0.1, side * 0.1, side * 0.9, side * 0.9), fill=colour)
        pen.text((width * 0.35, height * 0.3), text, fill="black", font=ImageFont.load_default(side * 0.4))
        if name == "turned.jpg":
            picture, exif[0x0112] = picture.transpose(Image.Transpose.ROTATE_90), 6
        picture.save(folder / name, exif=exif)


def record(folder):
    import torch
    from PIL import ImageOps
    from transformers import AutoModelForImageTextToText, AutoProcessor

    draw(folder)
    processor = AutoProcessor.from_pretrained(MODEL)
    model = AutoModelForImageTextToText.from_pretrained(MODEL, dtype=torch.float32)
    chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": QUESTION}]}]
    prompt, replies = processor.apply_chat_template(chat, add_generation_prompt=True), {}
    for name, *_ in PICTURES:
        picture = ImageOps.exif_transpose(Image.open(folder / name)).convert("RGBA")
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB")
        inputs = processor(text=prompt, images=[picture], return_tensors="pt")
        ids = model.generate(**inputs, do_sample=False, max_new_tokens=TOKENS)[0].tolist()
        length = inputs["input_ids"].shape[1]
        replies[name] = {"prompt_ids": ids[:length], "ids": ids[length:]}
    (folder / "replies.json").write_text(json.dumps(replies))


def compare(folder):
    import llmchat

    expected, differing = json.loads((folder / "replies.json").read_text()), 0
    chat = [{"role": "user", "content": QUESTION}]
    with llmchat.load(MODEL, quant="none", threads=1) as model:
        for name, theirs in expected.items():
            reply = model.chat(chat, file=folder / name, temp=0, max_tokens=TOKENS)
            text = "".join(reply)
            same = theirs == {"prompt_ids": reply.finished.prompt_ids, "ids": reply.finished.ids}
            differing += not same
            print(f"{name}: {'same' if same else 'DIFFERENT'}: {text!r}", flush=True)
    sys.exit(bool(differing))


if __name__ == "__main__":
    target = Path(sys.argv[2])
    target.mkdir(parents=True, exist_ok=True)
    {"record": record, "compare": compare}[sys.argv[1]](target)
