"""A server that ends before it looks at the model: its flags, its port, and a router's presets."""

from llamalift.proof.known_errors.known_error import KnownError

NO_RPC_SERVER = KnownError(
    r"Failed to connect to \S+:\d+\s*$",
    "No RPC server answers at an address in engine.rpc.",
    "Start ggml-rpc-server there.",
    "none",
)

ERRORS = (
    KnownError(
        r"RPC server version mismatch",
        "An RPC server in engine.rpc is of another build than the engine.",
        "Set engine.version to that server's build, or rebuild the server.",
    ),
    NO_RPC_SERVER,
    KnownError(
        r"Remote RPC server crashed|recv failed \(bytes_recv",
        "An RPC server in engine.rpc ended, or the connection to it broke.",
        "Read that server's log, start it again, and then this one.",
    ),
    KnownError(
        r"RPC not supported in this build|failed to find RPC (backend|add server)",
        "The engine was built without RPC.",
        "Build it with -DGGML_RPC=ON, or remove engine.rpc (--rpc).",
    ),
    KnownError(
        r'"(?P<flag>[\w-]+)": the argument has been removed',
        "This build of llama-server has removed the flag {}.",
        "Check extra_args: remove it, or use what the log's line offers in its place.",
    ),
    KnownError(
        r'"(?P<flag>[\w-]+)": expected value for argument',
        "The flag {} lacks its value.",
        "Check extra_args, and put the value after the flag.",
    ),
    KnownError(
        r"error: failed to open file '(?P<path>.*)'|not a directory: (?P<folder>.+)|"
        r"static assets path not found: (?P<assets>.+)",
        "A flag names {}, which the server cannot open.",
        "Check extra_args: name a file of the project, or give the whole path on the host and let "
        "the server's user read it. In a container, mount it.",
    ),
    KnownError(
        r"Unsupported cache type: (?P<type>\w+)",
        "The engine has no KV cache of type {}.",
        "Set kv_type (-ctk and -ctv) to f16, q8_0 or q4_0.",
    ),
    KnownError(
        r"unknown buffer type",
        "A tensor override (-ot) names a device that the engine does not have.",
        "Name CPU, or a device that --list-devices shows.",
    ),
    KnownError(
        r"the supplied chat template is not supported",
        "The engine cannot use the chat template that it was given.",
        "Set the model's template (--chat-template) to a name that --help lists, or to a Jinja "
        "file that takes a single message from the user.",
    ),
    KnownError(
        r"(invalid|unknown) argument: (?P<flag>-[\w-]*)",
        "llama-server does not know a flag: {}.",
        "Check extra_args against its --help.",
    ),
    KnownError(
        r"error: (invalid|unknown) argument: ",
        "llama-server was given a word that is neither a flag nor a flag's value.",
        "Check extra_args, and put quotes around a value that holds a space.",
    ),
    KnownError(
        r'error while handling argument "(?!--device|-dev|--rpc)(?P<flag>[^"]*)',
        "llama-server does not take the value of {}.",
        "Check extra_args against its --help.",
    ),
    KnownError(
        r'error while handling environment variable "(?P<name>\w+)',
        "llama-server does not take the value of the variable {}.",
        "Unset it, or give it a value that --help lists for its flag.",
    ),
    KnownError(
        r"error: --model (or -hf )?is required",
        "llama-server was given no model.",
        "Pass -m FILE, or -hf REPOSITORY.",
    ),
    KnownError(
        r"error: (?P<flag>--[\w-]+) (is )?not supported (with|in)|"
        r"(?P<port>--port 0) is not supported",
        "{} does not go with the other flags.",
        "Remove it from the command line or from extra_args.",
    ),
    KnownError(
        r"couldn't bind HTTP|couldn't start HTTP listener|error while attempting to bind|"
        r"port is already allocated",
        "The server couldn't bind its port: another program has it, or the address is not this "
        "host's.",
        "End the program that `ss -ltnp` shows there, or choose another port (server.port, "
        "--port). A port below 1024 needs root.",
    ),
    KnownError(
        r"enabled on a non-loopback address without an API key",
        "The server refuses to offer tools or MCP to the network without a key.",
        "Set --api-key, or listen on 127.0.0.1.",
    ),
    KnownError(
        r"MCP starting failed|tools setup failed",
        "The server could not set up its tools or its MCP servers.",
        "Check the names in --tools against --help, and that each MCP server's command runs.",
    ),
    KnownError(
        r"--connect is not available|llama-connect error",
        "The tunnel that --connect asks for did not start.",
        "Remove --connect, and reach the server with `llamalift connect` or over SSH.",
    ),
    KnownError(
        r"failed to parse UI config",
        "The web UI's settings are not valid JSON.",
        "Correct them, as `python3 -m json.tool` points out, or remove the flag that gives them.",
    ),
    KnownError(
        r"preset file does not exist|failed to open server preset file|"
        r"does not exist or is not a directory",
        "The router's presets or its folder of models cannot be opened.",
        "Give --models-preset and --models-dir whole paths that the server's user may read.",
    ),
    KnownError(
        r"option '(?P<option>.*)' (not recognized in|is not allowed in remote) preset",
        "The router does not take the option {} in a preset.",
        "Write a flag of --help without its dashes there, or remove the line.",
    ),
    KnownError(
        r"failed to parse server config file",
        "The router's presets are not a valid INI file.",
        "Write a [name] for each model, and below it lines of the form flag = value.",
    ),
    KnownError(
        r"model '.*' appears multiple times|conflicts with (alias of|existing) model",
        "Two of the router's models have one name or alias.",
        "Give each model an alias of its own.",
    ),
    KnownError(
        r"to load on startup \(\d+\) exceeds models_max",
        "More models are set to load at the start than the router may hold.",
        "Raise --models-max, or set load-on-startup for fewer.",
    ),
    KnownError(
        r"subprocess is not enabled on this build|failed to spawn server instance",
        "The router cannot start a process for its model.",
        "Check that the engine's program is still in its place, or serve one model with -m.",
    ),
    KnownError(
        r"(?i)(Liveness|Startup) probe failed|failed (liveness|startup) probe|is unhealthy|"
        r"service: start operation timed out",
        "A health check gave up on the server, which may still have been downloading its model.",
        "Download the model in a step of its own, before the server starts.",
    ),
)
