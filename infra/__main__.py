"""The Pulumi program: one server for the file stacks/<stack>.yaml. Add your own resources here."""

import pulumi

from llamalift import LlamaServer

server = LlamaServer.from_stack_file("llama")

pulumi.export("base_url", server.base_url)
pulumi.export("api_key", server.api_key)
pulumi.export("models", server.models)
pulumi.export("machine", server.machine)
pulumi.export("proof", server.proof)
