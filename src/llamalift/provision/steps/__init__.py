"""The steps, and what each waits for."""

from llamalift.provision.context import Step
from llamalift.provision.steps import (
    cache,
    cuda,
    engine,
    flags,
    gateway,
    host,
    models,
    packages,
    server,
    work,
)

STEPS = (
    Step("boot", host.boot),
    Step("facts", host.facts, ("boot",)),
    Step("models", models.models),
    Step("tools", packages.tools, ("facts",), packages.needs_tools),
    # apt does one thing at a time.
    Step("keyring", cuda.keyring, ("tools",), cuda.needs_keyring),
    Step("cuda", cuda.cuda, ("keyring",), cuda.needs_cuda),
    Step("docker", packages.docker, ("keyring",), packages.needs_docker),
    Step("sdk", packages.sdk, ("tools",), packages.needs_sdk),
    Step("source", engine.source, ("tools",), engine.needs_source),
    Step("wheel", engine.wheel, ("facts",), engine.needs_wheel),
    Step("venv", engine.venv, ("tools",), engine.needs_wheel),
    Step("pip", engine.pip, ("venv", "wheel"), engine.needs_wheel),
    Step("restore", cache.restore, ("facts",), cache.needs_restore),
    Step("engine", engine.engine, ("cuda", "docker", "sdk", "source", "pip", "restore")),
    Step("save", cache.save, ("engine",), cache.needs_save),
    Step("flags", flags.flags, ("engine",), flags.needs_flags),
    Step("server", server.server, ("engine", "flags", "models")),
    Step("proof", server.proof, ("server",)),
    Step("nginx", gateway.nginx, ("packages",), gateway.needed),
    Step("gateway", gateway.gateway, ("nginx", "proof"), gateway.needed),
    Step("mirror", models.mirror, ("facts", "models"), models.needs_mirror),
    *work.STEPS,
)
