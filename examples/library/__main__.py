"""A model for a support bot, set by `pulumi config`. See docs/reference/library.md."""

import pulumi

from llamalift import EngineSpec, LlamaServer, MachineSpec, ModelSpec, ServerSpec, Spec

config = pulumi.Config()

bot = LlamaServer(
    "bot",
    Spec(
        machine=MachineSpec.model_validate(config.require_object("machine")),
        engine=EngineSpec(path=config.get("llamaServer")),
        models=(
            ModelSpec(
                source=config.require("model"),
                alias="support",
                context=config.get_int("context") or 8192,
                parallel=2,
            ),
        ),
        server=ServerSpec(port=config.get_int("port") or 8080),
    ),
    api_key=config.require_secret("apiKey"),
)

pulumi.export("url", bot.base_url)
pulumi.export("verdict", bot.proof["verdict"])
pulumi.export("authorization", bot.api_key.apply(lambda key: f"Bearer {key}"))
