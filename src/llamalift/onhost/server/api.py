"""Requests to the running server. The key never leaves the host."""

import http.client
import json
import re
import socket
from typing import Any
from urllib.parse import urlencode

from llamalift.debug import log_swallowed, suppress
from llamalift.onhost.server.settings import ServerSettings, address_in

TOKEN_COUNTERS = ("prompt_tokens_total", "tokens_predicted_total", "n_decode_total")
"""The metrics that change with each token."""


class Api:
    """A client of llama-server or of the bindings' server. Their JSON is theirs, and so `Any`."""

    def __init__(self, settings: ServerSettings, key: str | None, timeout: float = 10) -> None:
        self.settings = settings
        self.key = key
        self.timeout = timeout
        self.timed_out = False
        """Whether the last request was neither answered nor refused."""

    def text(self, path: str, body: object = None) -> tuple[int, str]:
        """GET the path or POST the body, and return the status and the text. 0 means no answer."""
        headers = {"Content-Type": "application/json"}
        if self.key:
            headers["Authorization"] = f"Bearer {self.key}"
        if path == "/":
            headers["Accept-Encoding"] = "gzip"
        connection = http.client.HTTPConnection(
            address_in(self.settings), self.settings["port"], timeout=self.timeout
        )
        self.timed_out = False
        try:
            if body:
                connection.request("POST", path, json.dumps(body), headers)
            else:
                connection.request("GET", path, headers=headers)
            response = connection.getresponse()
            return response.status, response.read().decode(errors="replace")
        except (OSError, http.client.HTTPException) as error:
            log_swallowed(error)
            self.timed_out = isinstance(error, socket.timeout)
            return 0, ""
        finally:
            connection.close()

    def ask(self, path: str, body: object = None) -> tuple[int, Any]:
        """Do as `text` does, and parse the answer. One that is not JSON is an empty object."""
        status, text = self.text(path, body)
        with suppress(ValueError):
            return status, json.loads(text)
        return status, {}

    def answers(self) -> bool:
        """Return whether the server has loaded and passes its health check."""
        # The bindings have no /health, and their /v1/models waits for the request that is running.
        return self.text("/docs" if self.settings["bindings"] else "/health")[0] == 200

    def lift_grammar(self) -> dict[str, object]:
        """Return what a request that must not end early needs, if the server has its own grammar.

        With a grammar, llama.cpp refuses `ignore_eos` or aborts, and it ignores an empty grammar.
        So this one takes any text and has no end.
        """
        has_grammar = any(model.get("grammar") for model in self.settings.get("models", ()))
        return {"grammar": "root ::= . root", "ignore_eos": False} if has_grammar else {}

    def about(self, path: str, alias: str, *, load: bool = False) -> str:
        """Return the address that tells of one model. A router loads it only with `load`."""
        query = urlencode({"model": alias, "autoload": str(load).lower()})
        return f"{path}?{query}" if self.settings["router"] else path

    def list_entries(self) -> dict[str, dict[str, Any]]:
        """Return what a router says of each model, under each of its names."""
        listed = self.ask("/models")[1].get("data", []) if self.settings["router"] else []
        return {name: each for each in listed for name in [each["id"], *each.get("aliases", [])]}

    def list_loaded(self) -> list[str]:
        """Return the aliases of the models that are loaded."""
        aliases = [model["alias"] for model in self.settings["models"]]
        if not self.settings["router"]:
            return aliases
        states = {name: entry["status"]["value"] for name, entry in self.list_entries().items()}
        return [alias for alias in aliases if states.get(alias) == "loaded"]

    def read_metrics(self, alias: str) -> dict[str, float]:
        """Return a model's metrics by name, or none if the server does not give them."""
        text = self.text(self.about("/metrics", alias))[1]
        rows = re.findall(r"(?m)^llamacpp:(\w+) ([\d.e+-]+)$", text)
        return {name: float(value) for name, value in rows}
