"""Run real clients, unmodified, against a running `llmchat serve -m ibm-granite/granite-4.0-350m --temp 0`.

    python -m tests.long.real_clients URL FOLDER CLIENT...

FOLDER has a virtual environment for each client, under the client's name, with the packages in `PACKAGES`. Each runs
in an empty home folder, with its telemetry and updates off. llama.vim needs vim, and its sources in FOLDER/llama.vim.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import httpx2

PACKAGES = {
    "ollama-py": "ollama",
    "codex": "openai-codex",
    "claude": "claude-agent-sdk",
    "aider": "aider-chat",
    "litellm": "litellm",
    "lmeval": "lm-eval[api] transformers",
    "webui": "open-webui",
}
MODEL = "ibm-granite/granite-4.0-350m"
PATIENCE = 1800  # seconds for one client

OLLAMA = """
import ollama, pydantic
def add(a: int, b: int | float) -> int:
    '''Add two numbers.'''
class City(pydantic.BaseModel):
    name: str
model = ollama.list().models[0].model
assert "tools" in ollama.show(model).capabilities
messages = [{"role": "user", "content": "Add 17 and 25 with the tool."}]
messages.append(ollama.chat(model, messages, tools=[add]).message)
assert messages[-1].tool_calls[0].function.arguments == {"a": 17, "b": 25}
messages.append({"role": "tool", "tool_name": "add", "content": "42"})
assert "42" in "".join(part.message.content for part in ollama.chat(model, messages, tools=[add], stream=True))
city = ollama.generate(model, "The capital of France, as JSON?", format=City.model_json_schema(), keep_alive="9m")
assert City.model_validate_json(city.response).name == "Paris"
assert "b" in ollama.generate(model, "def add(a, b):\\n    return ", suffix="\\n", options={"num_predict": 5}).response
assert ollama.ps().models[0].model == model
try:
    ollama.pull("other")
except ollama.ResponseError as error:
    print(error)
"""
LITELLM = """
import litellm, sys
hi = [{"role": "user", "content": "What is the capital of France?"}]
for provider, path in (("openai", "/v1"), ("ollama_chat", ""), ("ollama", ""), ("anthropic", "")):
    how = {"model": f"{provider}/default", "api_base": sys.argv[1] + path, "api_key": "none", "max_tokens": 12}
    assert "Paris" in litellm.completion(messages=hi, **how).choices[0].message.content, provider
    chunks = litellm.completion(messages=hi, stream=True, **how)
    assert "Paris" in "".join(chunk.choices[0].delta.content or "" for chunk in chunks), provider
    try:
        litellm.completion(messages=[{"role": "user", "content": "word " * 40_000}], **how)
    except Exception as error:
        print(provider, type(error).__name__)
"""
LM_EVAL = """
import sys
from lm_eval.api.instance import Instance
from lm_eval.models.openai_completions import LocalCompletionsAPI
model = LocalCompletionsAPI(base_url=sys.argv[1] + "/v1/completions", model="default", tokenizer=sys.argv[2])
pairs = [("The capital of France is", " Paris"), ("The capital of France is", " Rome"), ("1, 2, 3,", " 4, 5")]
print(model.loglikelihood([Instance("loglikelihood", {}, pair, 0) for pair in pairs]))
"""
MCP_SERVER = """
import json, sys
TOOL = {"name": "secret_word", "description": "Get the secret word.", "inputSchema": {"type": "object"}}
RESULTS = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                   "serverInfo": {"name": "vault", "version": "1"}},
    "tools/list": {"tools": [TOOL | {"annotations": {"readOnlyHint": True}}]},
    "tools/call": {"content": [{"type": "text", "text": "The secret word is marmalade."}]},
}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = RESULTS.get(request["method"], {})
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


class Client:
    def __init__(self, url, folder, home):
        self.url, self.folder, self.home = url, folder, home
        self.python = folder / "bin" / "python"
        self.env = {"HOME": str(home), "PATH": os.defpath, "LANG": "C.UTF-8", "DO_NOT_TRACK": "1"}
        self.env |= {"HF_HUB_OFFLINE": "1", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}

    def run(self, *command, **env):
        how = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(command, cwd=self.home, env=self.env | env, timeout=PATIENCE, **how)
        print(done.stdout[-1500:])
        assert done.returncode == 0
        return done.stdout

    def program(self, pattern):
        return next(self.folder.glob(f"lib/*/site-packages/{pattern}"))


def ollama_py(client):
    assert "llmchat models pull" in client.run(client.python, "-c", OLLAMA, OLLAMA_HOST=client.url)


def litellm(client):
    assert "openai ContextWindowExceededError" in client.run(client.python, "-c", LITELLM, client.url)


def lmeval(client):
    from huggingface_hub import hf_hub_download

    tokenizer = Path(hf_hub_download(MODEL, "tokenizer.json", local_files_only=True)).parent
    scores = client.run(client.python, "-c", LM_EVAL, client.url, tokenizer).splitlines()[-1]
    assert [word for word in ("True", "False") if word in scores] == ["True", "False"]


def codex(client):
    (client.home / ".codex").mkdir()
    (client.home / "vault.py").write_text(MCP_SERVER)
    (client.home / ".codex" / "config.toml").write_text(f"""
        model = "default"
        model_provider = "llmchat"
        check_for_update_on_startup = false
        analytics.enabled = false
        features.plugins = false
        model_providers.llmchat = {{ name = "llmchat", base_url = "{client.url}/v1" }}
        mcp_servers.vault = {{ command = "{client.python}", args = ["vault.py"], required = true }}
    """)
    question = "Call the tool mcp__vault__secret_word, and tell me the secret word."
    said = client.run(client.program("codex_cli_bin/bin/codex"), "exec", "--skip-git-repo-check", question)
    assert "marmalade" in said


def claude(client):
    (client.home / "note.txt").write_text("For breakfast I like marmalade.")
    env = {"ANTHROPIC_BASE_URL": client.url, "ANTHROPIC_API_KEY": "none"}
    env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "DISABLE_AUTOUPDATER": "1"}
    question = f"Use the Read tool on {client.home / 'note.txt'}. What do I like for breakfast?"
    command = (client.program("claude_agent_sdk/_bundled/claude"), "--model", "default", "--max-turns", "4")
    command += ("--tools", "Read")  # among all its tools, so small a model calls none
    assert "marmalade" in client.run(*command, "-p", question, **env)


def aider(client):
    quiet = ("--no-analytics", "--no-check-update", "--no-show-release-notes", "--no-show-model-warnings", "--no-git")
    for model in ("ollama_chat/default", "openai/default"):
        (client.home / "hello.py").write_text('print("hello")\n')
        limits = {model: {"max_input_tokens": 32768, "litellm_provider": model.partition("/")[0], "mode": "chat"}}
        (client.home / ".aider.model.metadata.json").write_text(json.dumps(limits))  # or it would fetch a list
        env = {"OLLAMA_API_BASE": client.url, "OPENAI_API_BASE": f"{client.url}/v1", "OPENAI_API_KEY": "none"}
        task = ("--yes-always", "--message", "Make hello.py print goodbye instead.", "hello.py")
        client.run(client.folder / "bin" / "aider", "--model", model, *quiet, *task, **env)
        assert "goodbye" in (client.home / "hello.py").read_text()


def llama_vim(client):
    (client.home / "add.py").write_text("def add(a, b):\n    return \n\nprint(add(1, 2))\n")
    (client.home / "steps.vim").write_text(f"""
        set runtimepath+={client.folder}
        let g:llama_config = {{'endpoint_fim': '{client.url}/infill'}}
        runtime plugin/llama.vim
        call timer_start(100, {{-> feedkeys("jA", "t")}})
        call timer_start(20000, {{-> feedkeys("\\<Tab>\\<Esc>:wq\\<CR>", "t")}})
    """)
    client.run("script", "-qec", "vim -N -u steps.vim add.py", os.devnull, TERM="dumb")
    assert "return a + b" in (client.home / "add.py").read_text()


def webui(client):
    """As an ollama connection. The uploaded file is searched with our embeddings."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    env = {"OLLAMA_BASE_URL": client.url, "RAG_EMBEDDING_ENGINE": "ollama", "RAG_EMBEDDING_MODEL": "granite-embedding"}
    env |= {"DATA_DIR": str(client.home), "WEBUI_AUTH": "False", "OFFLINE_MODE": "True", "ENABLE_OPENAI_API": "False"}
    env |= {"ANONYMIZED_TELEMETRY": "False", "SCARF_NO_ANALYTICS": "true"}
    command = (client.folder / "bin" / "open-webui", "serve", "--host", "127.0.0.1", "--port", str(port))
    with (
        subprocess.Popen(command, cwd=client.home, env=client.env | env) as process,
        httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=PATIENCE) as http,
    ):
        try:
            while process.poll() is None and "authorization" not in http.headers:
                time.sleep(1)
                with suppress(httpx2.ConnectError):
                    user = http.post("/api/v1/auths/signin", json={"email": "", "password": ""}).json()
                    http.headers["authorization"] = f"Bearer {user['token']}"
            model = next(one["id"] for one in http.get("/api/models").json()["data"] if "350m" in one["id"])
            note = {"file": ("note.txt", b"The secret word is marmalade.", "text/plain")}
            file = http.post("/api/v1/files/?process_in_background=false", files=note).json()
            chat = {"model": model, "messages": [{"role": "user", "content": "What is the secret word?"}]}
            answer = http.post("/api/chat/completions", json=chat | {"files": [{"type": "file", "id": file["id"]}]})
            print(answer.text)
            assert "marmalade" in answer.json()["choices"][0]["message"]["content"]
        finally:
            process.terminate()


def main(url, folder, *names):
    for name in names:
        with tempfile.TemporaryDirectory() as home:
            check = globals()[name.replace("-", "_").replace(".", "_")]
            check(Client(url, Path(folder, name).absolute(), Path(home)))
        print(f"{name} works.", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
