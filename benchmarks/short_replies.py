"""Short replies in a new process: the defaults beside --no-speculate, and beside another installation.

    python benchmarks/short_replies.py MODEL [--other PATH/bin/python]

A draft model for MODEL should be on the machine, as the 135M is for SmolLM2-1.7B, since seeking it is what may cost.
Each figure is the median of the tokens a second that the command reports, over runs that take turns.
"""

import argparse
import json
import statistics
import subprocess
import sys
from collections import defaultdict

PROMPTS = {  # each with the most tokens of its reply
    "A question": ("Why do onions make us cry? Answer in two sentences.", 33),
    "A longer one": ("How does a compass work?", 60),
    "An edit": (
        "Correct the spelling. Reply with the whole text.\n\nThe ferry leaves the harbor at seven each mourning, and "
        "reaches the iland an hour later. Passengers with bicycles should arive early, because there is room for only "
        "twelve of them on the lower deck. Tickets are sold on bord.",
        50,
    ),
    "A middling reply": ("Describe how bread is made.", 130),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--other", metavar="PYTHON", help="one that has another release installed")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", default="2")
    args = parser.parse_args()
    commands = {"--no-speculate": (sys.executable, "--no-speculate"), "Default": (sys.executable,)}
    commands |= {"The other": (args.other,)} if args.other else {}

    print(f"| Reply | {' | '.join(commands)} | Default over each |\n{'|---' * (len(commands) + 2)}|")
    for name, (prompt, tokens) in PROMPTS.items():
        speeds = defaultdict(list)
        for _ in range(args.rounds):
            for way, (python, *options) in commands.items():
                options += ["-m", args.model, "-t", args.threads, "-n", str(tokens), "--temp", "0", "--json"]
                command = [python, "-m", "llmchat", "--generate", prompt, *options]
                output = subprocess.check_output(command, stdin=subprocess.DEVNULL)
                speeds[way].append(json.loads(output)["generate_tps"])
        medians = {way: statistics.median(values) for way, values in speeds.items()}
        ratios = ", ".join(f"{medians['Default'] / speed:.2f}x" for way, speed in medians.items() if way != "Default")
        print(f"| {name} | {' | '.join(f'{speed:.0f}' for speed in medians.values())} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
