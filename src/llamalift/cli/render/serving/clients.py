"""Ready settings for the programs that use a server."""

import json
import shlex
from pathlib import Path
from typing import Any

from llamalift.errors import BadInput
from llamalift.plan.model import ModelPlan
from llamalift.workflows.serving.endpoint import Endpoint

_LONGEST_ANSWER = 32768


def format_curl(endpoint: Endpoint) -> str:
    """Return a curl command that tries the server: with a chat, an embedding or a reranking."""
    body: dict[str, Any]
    if model := endpoint.find_model("text"):
        path = "chat/completions"
        body = {"messages": [{"role": "user", "content": "Say hello."}], "max_tokens": 200}
    elif model := endpoint.find_model("embedding"):
        path = "embeddings"
        body = {"input": "Hello."}
    else:
        model = endpoint.models[0]
        path = "rerank"
        body = {"query": "What is a panda?", "documents": ["A bear of China.", "A town in Spain."]}
    words = ["curl", f"{endpoint.base_url}/{path}"]
    if endpoint.authority:
        words += ["--cacert", str(endpoint.authority)]
    words += ["-H", f"Authorization: Bearer {endpoint.key}", "-H", "Content-Type: application/json"]
    return shlex.join([*words, "-d", json.dumps({"model": model["alias"], **body})])


def format_variables(endpoint: Endpoint) -> str:
    """Return the exports with which OpenAI's clients find the server."""
    chat = endpoint.find_model("text") or {}
    embedding = endpoint.find_model("embedding") or {}
    reranker = endpoint.find_model("rerank") or {}
    found = {
        "OPENAI_BASE_URL": endpoint.base_url,
        "OPENAI_API_KEY": endpoint.key,
        "OPENAI_MODEL": chat.get("alias"),
        "OPENAI_EMBEDDING_MODEL": embedding.get("alias"),
        "LLAMALIFT_RERANK_MODEL": reranker.get("alias"),
        "LLAMALIFT_CONTEXT": chat.get("context", endpoint.models[0]["context"]),
        "SSL_CERT_FILE": endpoint.authority,
        "NODE_EXTRA_CA_CERTS": endpoint.authority,
    }
    return "\n".join(f"export {n}={shlex.quote(str(value))}" for n, value in found.items() if value)


def format_opencode(endpoint: Endpoint, stack: str) -> str:
    """Return an opencode.json that offers the server's models that chat."""
    models = {
        model.alias: _opencode_model(model, served["context"])
        for model, served in zip(endpoint.plan.models, endpoint.models, strict=True)
        if not model.embedding
    }
    if not models:
        raise BadInput(
            "The stack serves only embeddings or reranking, and OpenCode needs a model that chats."
        )
    provider = f"llamalift-{stack}"
    best = next((model.alias for model in endpoint.plan.models if model.tools), next(iter(models)))
    settings = {
        "$schema": "https://opencode.ai/config.json",
        "provider": {
            provider: {
                "npm": "@ai-sdk/openai-compatible",
                "name": f"llamalift ({stack})",
                "options": {"baseURL": endpoint.base_url, "apiKey": endpoint.key},
                "models": models,
            }
        },
        "model": f"{provider}/{best}",
        # Any other model for small tasks might push this one out of memory.
        "small_model": f"{provider}/{best}",
    }
    return json.dumps(settings, indent=2)


def format_ssh_block(stack: str, entry: Path) -> str:
    """Return the lines for the user's ~/.ssh/config.

    The address and the host's key lie in the included file, which each `up` writes anew.
    """
    literal = "".join(f"\\{each}" if each in '\\"' else each for each in str(entry))
    return f'\nHost llamalift-{stack}\n  Include "{literal}"'


def _opencode_model(model: ModelPlan, context: int) -> dict[str, Any]:
    # OpenCode keeps this much of the context free for the answer.
    answer = min(model.max_tokens or context // 4, context // 2, _LONGEST_ANSWER)
    entry: dict[str, Any] = {"name": model.alias, "limit": {"context": context, "output": answer}}
    if model.tools:
        entry["tool_call"] = True
    if model.vision:
        entry["modalities"] = {"input": ["text", "image"], "output": ["text"]}
    return entry
