"""pulumi-command's plugin, whose binary the tests cannot get, as far as its source describes it.

Like the original it takes only the SDK's properties, passes no variables through sshd, and fails on
any host key but the given one. Unlike it, it insists on a host key, and fails every Delete.
"""

import inspect
import io
import os
import platform
import secrets
import shlex
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import grpc
import paramiko
from google.protobuf import empty_pb2, json_format
from pulumi.runtime.proto import plugin_pb2, provider_pb2_grpc
from pulumi.runtime.proto import provider_pb2 as messages

from llamalift.infra.properties import plain

VERSION = version("pulumi-command")


def publish(folder):
    """Write the archive that `pulumi plugin install` takes, and return its path."""
    arch = "amd64" if platform.machine() == "x86_64" else "arm64"
    path = folder / f"pulumi-resource-command-v{VERSION}-{sys.platform}-{arch}.tar.gz"
    script = f'#!/bin/sh\nexec {shlex.join([sys.executable, "-I", __file__])} "$@"\n'.encode()
    member = tarfile.TarInfo("pulumi-resource-command")
    member.size, member.mode = len(script), 0o755
    with tarfile.open(path, "w:gz") as archive:
        archive.addfile(member, io.BytesIO(script))
    return path


def _connect(settings):
    transport = paramiko.Transport((settings["host"], settings["port"]))
    transport.connect(
        paramiko.hostkeys.HostKeyEntry.from_line(f"host {settings['hostKey']}").key,
        settings["user"],
        pkey=paramiko.Ed25519Key.from_private_key(io.StringIO(settings["privateKey"])),
    )
    return transport


def _run(given, script):
    stdin = given.get("stdin", "").encode()
    if "connection" not in given:
        env = {**os.environ, **given.get("environment", {})}
        done = subprocess.run(
            ["/bin/sh", "-c", script],
            cwd=given.get("dir"),
            env=env,
            input=stdin,
            capture_output=True,
        )
        code, output = done.returncode, done.stdout + done.stderr
    else:
        assert not given.get("environment"), "sshd refuses variables"
        with _connect(given["connection"]) as transport, transport.open_session() as channel:
            channel.set_combine_stderr(True)
            channel.exec_command(script)
            channel.sendall(stdin)
            channel.shutdown_write()
            output, code = channel.makefile().read(), channel.recv_exit_status()
    assert code == 0, f"exit status {code}: running {script!r}:\n{output.decode()}"
    return {"stdout": output.decode(), "stderr": ""}


def _copy(given):
    source, target = Path(given["source"]["path"]), Path(given["remotePath"])
    with _connect(given["connection"]) as transport, transport.open_sftp_client() as sftp:
        for file in source.rglob("*") if source.is_dir() else [source]:
            place = target / file.relative_to(source.parent) if source.is_dir() else target
            for folder in reversed(place.parents[:-1]):
                if folder.name not in sftp.listdir(str(folder.parent)):
                    sftp.mkdir(str(folder))
            if file.is_file():
                sftp.put(str(file), str(place))
    return {}


def _plain(struct):
    return plain(json_format.MessageToDict(struct))


class Provider(provider_pb2_grpc.ResourceProviderServicer):
    def GetPluginInfo(self, request, context):
        return plugin_pb2.PluginInfo(version=VERSION)

    def Configure(self, request, context):
        return messages.ConfigureResponse(acceptSecrets=True)

    def Cancel(self, request, context):
        return empty_pb2.Empty()

    def Check(self, request, context):
        module, kind = request.urn.split("::")[2].split(":")[-2:]
        arguments = getattr(import_module(f"pulumi_command.{module}"), f"{kind}Args")
        known = {name.replace("_", "") for name in inspect.signature(arguments).parameters}
        assert {name.lower() for name in request.news} <= known
        return messages.CheckResponse(inputs=request.news)

    def Diff(self, request, context):
        old, new = _plain(request.olds), _plain(request.news)
        changed = [name for name in new if old.get(name) != new[name]]
        kind = messages.DiffResponse.DIFF_SOME if changed else messages.DiffResponse.DIFF_NONE
        return messages.DiffResponse(changes=kind, replaces={"triggers"} & set(changed))

    def Create(self, request, context):
        given = _plain(request.properties)
        request.properties.update(
            _copy(given) if "source" in given else _run(given, given["create"])
        )
        return messages.CreateResponse(id=secrets.token_hex(4), properties=request.properties)

    def Update(self, request, context):
        if "create" in (given := _plain(request.news)):
            request.news.update(_run(given, given.get("update", given["create"])))
        return messages.UpdateResponse(properties=request.news)

    def Read(self, request, context):
        return messages.ReadResponse(
            id=request.id, properties=request.properties, inputs=request.inputs
        )


if __name__ == "__main__":
    server = grpc.server(ThreadPoolExecutor(8))
    provider_pb2_grpc.add_ResourceProviderServicer_to_server(Provider(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(port, flush=True)
    server.wait_for_termination()
