"""Ready settings for the programs that use a server."""

import json
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from llamalift.errors import BadInput
from llamalift.plan.model import ModelPlan
from llamalift.plan.plan import Plan
from llamalift.workflows.serving.endpoint import Endpoint

_LONGEST_ANSWER = 32768
_CLAUDE_TIERS = ("FABLE", "OPUS", "SONNET", "HAIKU")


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
    return _format_exports(found)


def format_anthropic(endpoint: Endpoint) -> str:
    """Return the exports with which Anthropic's SDKs find the server."""
    model, _ = _choose_agent_model(endpoint, "Anthropic's API")
    found = {
        # Its clients add /v1 themselves.
        "ANTHROPIC_BASE_URL": endpoint.origin,
        "ANTHROPIC_API_KEY": endpoint.key,
        "ANTHROPIC_MODEL": model.alias,
        "SSL_CERT_FILE": endpoint.authority,
        "NODE_EXTRA_CA_CERTS": endpoint.authority,
    }
    # A token that the shell already has may be sent in the key's place.
    return f"{_format_exports(found)}\nunset ANTHROPIC_AUTH_TOKEN"


def format_claude(endpoint: Endpoint) -> str:
    """Return the exports with which Claude Code uses the server for all its work."""
    model, context = _choose_agent_model(endpoint, "Claude Code")
    found = {
        "ANTHROPIC_BASE_URL": endpoint.origin,
        "ANTHROPIC_AUTH_TOKEN": endpoint.key,
        # A key that the shell already has would be sent to the server too.
        "ANTHROPIC_API_KEY": "",
        "ANTHROPIC_MODEL": model.alias,
        # A router refuses the names of Anthropic's own models.
        **{f"ANTHROPIC_DEFAULT_{tier}_MODEL": model.alias for tier in _CLAUDE_TIERS},
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": context,
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": _longest_answer(model, context),
        # That line opens the prompt and changes, so the server could reuse none of its cache.
        "CLAUDE_CODE_ATTRIBUTION_HEADER": 0,
        "NODE_EXTRA_CA_CERTS": endpoint.authority,
    }
    return _format_exports(found)


def format_codex(endpoint: Endpoint, stack: str) -> str:
    """Return the TOML with which Codex uses the server, as its configuration or as a profile."""
    model, context = _choose_agent_model(endpoint, "Codex")
    provider = _quote_toml(f"llamalift-{stack}")
    lines = [
        f"model = {_quote_toml(model.alias)}",
        f"model_provider = {provider}",
        f"model_context_window = {context}",
        "# Only OpenAI's own servers have this tool.",
        'web_search = "disabled"',
        "",
        f"[model_providers.{provider}]",
        f"name = {_quote_toml(f'llamalift ({stack})')}",
        f"base_url = {_quote_toml(endpoint.base_url)}",
        f"experimental_bearer_token = {_quote_toml(endpoint.key)}",
        'wire_api = "responses"',
    ]
    return "\n".join(lines)


def prefer_tools(plan: Plan) -> ModelPlan | None:
    """Return the first model with `tools: true`, or else the first that chats, if any does."""
    chatting = [model for model in plan.models if not model.embedding]
    return max(chatting, key=lambda model: bool(model.tools), default=None)


def format_opencode(endpoint: Endpoint, stack: str) -> str:
    """Return an opencode.json that offers the server's models that chat."""
    models = {
        model.alias: _opencode_model(model, served["context"])
        for model, served in zip(endpoint.plan.models, endpoint.models, strict=True)
        if not model.embedding
    }
    best = prefer_tools(endpoint.plan)
    if best is None:
        raise BadInput(
            "The stack serves only embeddings or reranking, and OpenCode needs a model that chats."
        )
    provider = f"llamalift-{stack}"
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
        "model": f"{provider}/{best.alias}",
        # Any other model for small tasks might push this one out of memory.
        "small_model": f"{provider}/{best.alias}",
    }
    return json.dumps(settings, indent=2)


def format_ssh_block(stack: str, entry: Path) -> str:
    """Return the lines for the user's ~/.ssh/config.

    The address and the host's key lie in the included file, which each `up` writes anew.
    """
    literal = "".join(f"\\{each}" if each in '\\"' else each for each in str(entry))
    return f'\nHost llamalift-{stack}\n  Include "{literal}"'


def _choose_agent_model(endpoint: Endpoint, client: str) -> tuple[ModelPlan, int]:
    """Return the model and its context, for a client that needs more than chat completions."""
    plan = endpoint.plan
    if plan.engine.bindings:
        raise BadInput(
            f"{client} needs llama-server, and this stack runs the Python bindings.",
            remedy="Use --format env or opencode, or another engine.install.",
        )
    model = prefer_tools(plan)
    if model is None:
        raise BadInput(
            f"The stack serves only embeddings or reranking, and {client} needs a model that chats."
        )
    return model, endpoint.models[plan.models.index(model)]["context"]


def _format_exports(variables: Mapping[str, object]) -> str:
    """Return a shell's line for each variable that has a value."""
    given = {name: str(value) for name, value in variables.items() if value is not None}
    return "\n".join(f"export {name}={shlex.quote(value)}" for name, value in given.items())


def _quote_toml(text: str) -> str:
    # TOML takes JSON's escapes, but no surrogate pairs and no bare DEL.
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")


def _longest_answer(model: ModelPlan, context: int) -> int:
    """Return how much of the context a coding agent should keep free for the answer."""
    return min(model.max_tokens or context // 4, context // 2, _LONGEST_ANSWER)


def _opencode_model(model: ModelPlan, context: int) -> dict[str, Any]:
    answer = _longest_answer(model, context)
    entry: dict[str, Any] = {"name": model.alias, "limit": {"context": context, "output": answer}}
    if model.tools:
        entry["tool_call"] = True
    if model.vision:
        entry["modalities"] = {"input": ["text", "image"], "output": ["text"]}
    return entry
