"""Ready settings for the programs that use a server."""

import json
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from llamalift.errors import BadInput
from llamalift.plan.plan import Plan
from llamalift.plan.server.embeddings import Purpose
from llamalift.values.proof import Proof

_LONGEST_ANSWER = 32768


@dataclass(frozen=True)
class Endpoint:
    """One way to a server: the tunnel, or the gateway as one member."""

    origin: str
    key: str = field(repr=False)
    plan: Plan
    proof: Proof
    authority: Path | None = None
    """The certificate that a client has to trust."""

    @property
    def base_url(self) -> str:
        return f"{self.origin}/v1"

    @property
    def models(self) -> list[dict[str, Any]]:
        """Each with the context that the server says it gives a request."""
        pairs = zip(self.plan.models, self.proof.models, strict=True)
        return [
            {**model.summary(), "context": seen.context or model.context} for model, seen in pairs
        ]

    def first(self, purpose: Purpose) -> dict[str, Any] | None:
        """Return the first model that is served for that purpose."""
        pairs = zip(self.plan.models, self.models, strict=True)
        return next((served for model, served in pairs if model.purpose == purpose), None)


def curl_line(endpoint: Endpoint, key: str) -> str:
    body: dict[str, Any]
    if model := endpoint.first("text"):
        asked = {"role": "user", "content": "Say hello."}
        path, body = "chat/completions", {"messages": [asked], "max_tokens": 200}
    elif model := endpoint.first("embedding"):
        path, body = "embeddings", {"input": "Hello."}
    else:
        model, path = endpoint.models[0], "rerank"
        body = {"query": "What is a panda?", "documents": ["A bear of China.", "A town in Spain."]}
    trust = ["--cacert", str(endpoint.authority)] if endpoint.authority else []
    headers = ["-H", f"Authorization: Bearer {key}", "-H", "Content-Type: application/json"]
    data = json.dumps({"model": model["alias"], **body})
    return shlex.join(["curl", f"{endpoint.base_url}/{path}", *trust, *headers, "-d", data])


def variables(endpoint: Endpoint) -> str:
    chat, embedding = endpoint.first("text"), endpoint.first("embedding")
    reranker = endpoint.first("rerank")
    found = {
        "OPENAI_BASE_URL": endpoint.base_url,
        "OPENAI_API_KEY": endpoint.key,
        "OPENAI_MODEL": chat and chat["alias"],
        "OPENAI_EMBEDDING_MODEL": embedding and embedding["alias"],
        "LLAMALIFT_RERANK_MODEL": reranker and reranker["alias"],
        "LLAMALIFT_CONTEXT": (chat or endpoint.models[0])["context"],
        "SSL_CERT_FILE": endpoint.authority,
        "NODE_EXTRA_CA_CERTS": endpoint.authority,
    }
    return "\n".join(f"export {n}={shlex.quote(str(value))}" for n, value in found.items() if value)


def opencode(endpoint: Endpoint, stack: str) -> str:
    models, provider = {}, f"llamalift-{stack}"
    for model, served in zip(endpoint.plan.models, endpoint.models, strict=True):
        if model.embedding:
            continue
        # OpenCode keeps this much of the context free for the answer.
        output = min(
            model.max_tokens or served["context"] // 4, served["context"] // 2, _LONGEST_ANSWER
        )
        entry = {"name": model.alias, "limit": {"context": served["context"], "output": output}}
        images = {"modalities": {"input": ["text", "image"], "output": ["text"]}}
        models[model.alias] = {
            **entry,
            **({"tool_call": True} if model.tools else {}),
            **(images if model.vision else {}),
        }
    if not models:
        raise BadInput(
            "The stack serves only embeddings or reranking, and OpenCode needs a model that chats."
        )
    # Any other model for small jobs might push this one out of memory.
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
        "small_model": f"{provider}/{best}",
    }
    return json.dumps(settings, indent=2)


def ssh_block(stack: str, entry: Path) -> str:
    """The address and the host's key lie in the included file, which each `up` writes anew."""
    literal = "".join(f"\\{each}" if each in '\\"' else each for each in str(entry))
    return f'\nHost llamalift-{stack}\n  Include "{literal}"'
