"""The steps, and what each waits for."""

from llamalift.provision.setup import Step
from llamalift.provision.steps import engine, host, models, packages, server

STEPS = (
    Step("boot", host.boot),
    Step("facts", host.facts, after=("boot",)),
    Step("models", models.models, after=("facts",)),
    Step("tools", packages.tools, after=("facts",), routes=("source",)),
    # apt does one thing at a time.
    Step("keyring", packages.keyring, after=("tools",), routes=("source",)),
    Step("cuda", packages.cuda, after=("keyring",), routes=("source",)),
    Step("source", engine.source, after=("tools",), routes=("source",)),
    Step("engine", engine.engine, after=("facts", "cuda", "source")),
    Step("server", server.server, after=("engine", "models")),
    Step("proof", server.proof, after=("server",)),
)
