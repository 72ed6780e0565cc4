"""What people's programs do with a server."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx
import openai

HELLO = [{"role": "user", "content": "Hello."}]


def client(details, verify=True):
    """With no retries, which would hide a failure, and so with no connection used twice."""
    http = httpx.Client(verify=verify, limits=httpx.Limits(max_keepalive_connections=0))
    return openai.OpenAI(
        base_url=details["base_url"], api_key=details["api_key"], max_retries=0, http_client=http
    )


def status_of(details, path="/v1/models", **options):
    """None when nothing answers."""
    headers = {"Authorization": f"Bearer {details['api_key']}"}
    with suppress(httpx.TransportError):
        url = details["base_url"].removesuffix("/v1") + path
        return httpx.get(url, **{"headers": headers, "timeout": 30, **options}).status_code
    return None


def stream_together(api, model, clients, tokens):
    """For each client: how many letters came, and why its stream ended."""
    barrier = threading.Barrier(clients)

    def one(number):
        barrier.wait()
        messages = [{"role": "user", "content": f"Client {number}."}]
        stream = api.chat.completions.create(
            model=model, messages=messages, max_tokens=tokens, stream=True, temperature=0
        )
        choices = [chunk.choices[0] for chunk in stream if chunk.choices]
        return len("".join(each.delta.content or "" for each in choices)), choices[-1].finish_reason

    with ThreadPoolExecutor(clients) as pool:
        return list(pool.map(one, range(clients)))


@contextmanager
def streaming(details, model):
    """Keeps the server generating for as long as the block lasts."""
    done, begun = threading.Event(), threading.Event()

    def generate():
        while not done.is_set():
            with client(details) as api:
                asked = {"model": model, "messages": HELLO, "max_tokens": 400, "stream": True}
                for _ in api.chat.completions.create(**asked):
                    begun.set()

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(generate)
        running.add_done_callback(lambda _: begun.set())
        begun.wait()
        try:
            yield
        finally:
            done.set()
        running.result()


def on_host(host, code):
    """The value of a Python expression in our agent, where `root` is the stack's folder."""
    script = (
        "import glob, json, pathlib, sys\n"
        "(root,) = pathlib.Path('/home/ubuntu/.llamalift').iterdir()\n"
        "sys.path.insert(0, str(next(root.glob('agent-*'))))\n"
        "from llamalift.onhost.server import lifecycle\n"
        "from llamalift.onhost.server.checks import health, metrics\n"
        f"print(json.dumps({code}))\n"
    )
    return json.loads(host.sh(f"python3 -B - <<'END'\n{script}END"))
