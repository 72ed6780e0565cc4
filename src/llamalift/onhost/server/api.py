"""Requests to the running server. The key never leaves the host."""

import http.client
import json
import re
import socket
from typing import Any
from urllib.parse import urlencode


def address_in(settings: dict[str, Any]) -> str:
    return str(settings.get("host", "127.0.0.1"))


class Api:
    def __init__(self, settings: dict[str, Any], key: str | None, timeout: float = 10) -> None:
        self.settings, self.key, self.timeout = settings, key, timeout
        self.timed_out = False
        """Whether the last request was neither answered nor refused."""

    def text(self, path: str, body: Any = None) -> tuple[int, str]:
        """The status and body, or status 0 when nothing answers."""
        headers = {"Content-Type": "application/json"}
        if self.key:
            headers["Authorization"] = f"Bearer {self.key}"
        if path == "/":
            headers["Accept-Encoding"] = "gzip"
        address, port = address_in(self.settings), self.settings["port"]
        connection = http.client.HTTPConnection(address, port, timeout=self.timeout)
        self.timed_out = False
        try:
            connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
            response = connection.getresponse()
            return response.status, response.read().decode(errors="replace")
        except (OSError, http.client.HTTPException) as error:
            self.timed_out = isinstance(error, socket.timeout)
            return 0, ""
        finally:
            connection.close()

    def ask(self, path: str, body: Any = None) -> tuple[int, Any]:
        status, text = self.text(path, body)
        try:
            return status, json.loads(text)
        except ValueError:
            return status, {}

    def answers(self) -> bool:
        # The bindings have no /health, and their /v1/models waits for the request that is running.
        return self.text("/openapi.json" if self.settings["bindings"] else "/health")[0] == 200

    def about(self, path: str, alias: str, load: bool = False) -> str:
        """The address at which a router tells of one model, by default without loading it."""
        query = urlencode({"model": alias, "autoload": str(load).lower()})
        return f"{path}?{query}" if self.settings["router"] else path

    def entries(self) -> dict[str, dict[str, Any]]:
        """What a router says of each model, under each of its names."""
        listed = self.ask("/models")[1].get("data", []) if self.settings["router"] else []
        return {name: each for each in listed for name in [each["id"], *each.get("aliases", [])]}

    def loaded(self) -> list[str]:
        aliases = [model["alias"] for model in self.settings["models"]]
        if not self.settings["router"]:
            return aliases
        states = {name: entry["status"]["value"] for name, entry in self.entries().items()}
        return [alias for alias in aliases if states.get(alias) == "loaded"]

    def metrics(self, alias: str) -> dict[str, float]:
        text = self.text(self.about("/metrics", alias))[1]
        rows = re.findall(r"(?m)^llamacpp:(\w+) ([\d.e+-]+)$", text)
        return {name: float(value) for name, value in rows}
