"""`opencode run QUESTION`: it asks the default model of the folder's opencode.json, as a stream."""

import json
import sys
from pathlib import Path

from openai import OpenAI


def main(command, question):
    assert command == "run"
    settings = json.loads(Path("opencode.json").read_text())
    name, _, model = settings["model"].partition("/")
    provider = settings["provider"][name]
    assert provider["npm"] == "@ai-sdk/openai-compatible"
    assert model in provider["models"]
    client = OpenAI(base_url=provider["options"]["baseURL"], api_key=provider["options"]["apiKey"])
    print(f"> build · {model}")
    messages = [{"role": "user", "content": question}]
    for chunk in client.chat.completions.create(
        model=model, messages=messages, max_tokens=8, stream=True
    ):
        print(chunk.choices[0].delta.content or "", end="")


if __name__ == "__main__":
    main(*sys.argv[1:])
