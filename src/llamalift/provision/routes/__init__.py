"""The ways to get an engine onto the host, one file each."""

from llamalift.provision.routes import conda, docker, existing, prebuilt, source

INSTALLERS = {
    "conda": conda.install,
    "docker": docker.install,
    "existing": existing.install,
    "prebuilt": prebuilt.install,
    "source": source.install,
}
"""For llama-server. The bindings' two routes differ little, and share a file."""
