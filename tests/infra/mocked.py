"""Runs the project's program under Pulumi's mocks, and prints the resources that it declares.

mocked.py STACK MACHINE_AS_JSON
"""

import json
import runpy
import sys

import pulumi
from google.protobuf import json_format
from pulumi.runtime.mocks import MockMonitor

from llamalift.infra.properties import KEYS, MACHINE, SERVER

ROOT = "/home/ubuntu/.llamalift/it"
declared = []


class Mocks(pulumi.runtime.Mocks):
    def new_resource(self, args):
        outputs = {
            KEYS: lambda: {
                "api_key": pulumi.Output.secret("the-api-key"),
                "ssh_key": pulumi.Output.secret("the-ssh-key"),
                "team": {},
            },
            MACHINE: lambda: {"machine": json.loads(sys.argv[2])},
            SERVER: lambda: {"proof": {"path": f"{ROOT}/models/0/tiny.gguf"}},
        }
        return args.name, outputs.get(args.typ, dict)()

    def call(self, args):
        raise AssertionError(args.token)


class Monitor(MockMonitor):
    def RegisterResource(self, request):
        declared.append(json_format.MessageToDict(request))
        return super().RegisterResource(request)


pulumi.runtime.set_mocks(Mocks(), stack=sys.argv[1], preview=False, monitor=Monitor(Mocks()))
pulumi.runtime.test(lambda: runpy.run_path("infra/__main__.py") and None)()
print(json.dumps({"resources": declared, "imported": "pulumi_command" in sys.modules}))
