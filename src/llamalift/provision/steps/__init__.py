"""The steps, and what each waits for."""

from llamalift.provision.setup import Step
from llamalift.provision.steps import cuda, engine, host, models, packages, server

STEPS = (
    Step("boot", host.boot),
    Step("facts", host.facts, ("boot",)),
    Step("models", models.models, ("facts",)),
    Step("tools", packages.tools, ("facts",), packages.needs_tools),
    # apt does one thing at a time.
    Step("keyring", cuda.keyring, ("tools",), cuda.needs_keyring),
    Step("cuda", cuda.cuda, ("keyring",), cuda.needs_cuda),
    Step("docker", packages.docker, ("keyring",), packages.needs_docker),
    Step("sdk", packages.sdk, ("tools",), packages.needs_sdk),
    Step("source", engine.source, ("tools",), engine.needs_source),
    Step("engine", engine.engine, ("facts", "cuda", "docker", "sdk", "source")),
    Step("server", server.server, ("engine", "models")),
    Step("proof", server.proof, ("server",)),
)
