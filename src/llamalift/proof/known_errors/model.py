"""A model's file that the engine cannot open or read."""

from llamalift.proof.known_errors.known_error import KnownError

ERRORS = (
    KnownError(
        r"failed to open (GGUF file )?'?(?P<path>.{1,300}?)\W+No such file or directory|"
        r"Model path does not exist: (?P<given>.+)",
        "There is no such file as {}.",
        "Check the path, and in a container that its folder is mounted. For a stack, `llamalift "
        "up` downloads it again.",
    ),
    KnownError(
        r"failed to open (GGUF file )?'?(?P<path>.{1,300}?)\W+(Permission denied|"
        r"Operation not permitted)",
        "The server's user may not read {}.",
        "Let it read the file and enter each folder above it. With SELinux, add :z to a "
        "container's mount.",
    ),
    KnownError(
        r"failed to open .*Too many open files|too many model files",
        "The model has more parts than the server may open.",
        "Raise `ulimit -n`, or join the parts with llama-gguf-split --merge.",
    ),
    KnownError(
        r"unknown model architecture: '(?P<name>[^']+)'",
        "The model is newer than the engine, which lacks its architecture, {}.",
        "Use a newer llama.cpp (engine.version).",
        blames="build's age",
    ),
    KnownError(
        r"unsupported model architecture|unknown model architecture: ''",
        "The file is no language model: it may be an importance matrix, an adapter, or a model "
        "for another program.",
        "Choose the repository's file that is named for the model and a quantisation.",
    ),
    KnownError(
        r"of type \d+ \((DEPRECATED|TYPE_\w+ REMOVED)",
        "The file has a tensor type that llama.cpp has dropped.",
        "Use the model's Q4_0 file, or another current quantisation.",
    ),
    KnownError(
        r"unknown model architecture|has invalid ggml type",
        "The model is newer than the engine, which lacks its architecture or a tensor type.",
        "Use a newer llama.cpp (engine.version). If the file was made for a fork, such as "
        "ik_llama.cpp, choose another.",
        blames="build's age",
    ),
    KnownError(
        r"unknown (pre-tokenizer type|tokenizer|metaspace prepend_scheme): (?P<name>'.*?')|"
        r"(?P<scheme>'always') is not supported for BPE",
        "The model is newer than the engine, which lacks its tokenizer, {}.",
        "Use a newer llama.cpp (engine.version).",
        blames="build's age",
    ),
    KnownError(
        r"only supports up to version|unsupported prism\.hadamard|unknown rope section order",
        "The file's format is newer than the engine.",
        "Use a newer llama.cpp (engine.version).",
        blames="build's age",
    ),
    KnownError(
        r"GGUFv1 is no longer supported|invalid magic (characters|number):? '?(tjgg|lmgg|fmgg|"
        r"ggjt|67676a74)",
        "The file is in a format from before September 2023, which llama.cpp has dropped.",
        "Download a current GGUF file of the model.",
    ),
    KnownError(
        r"mismatch between the host and model endianness",
        "The file was written for a CPU of the other byte order.",
        "Download the ordinary, little-endian file of the model.",
    ),
    KnownError(
        r"invalid split (file|count)|illegal split file|failed to load GGUF split|"
        r"in GGUF split|split\(s\) skipped|tensors expected but \d+ found|list of splits is empty",
        "The parts of a split model are joined, renamed or missing.",
        "Fetch all parts, keep their names, and load the first.",
    ),
    KnownError(
        r"invalid magic characters:? 'vers'",
        "The file is a pointer of Git LFS, and not the model.",
        "Run `git lfs pull`, or download the file itself.",
    ),
    KnownError(
        r"failed to read magic|(read error|GGUF file .*)\W+Is a directory",
        "The model's path is an empty file, or a folder.",
        "Name the .gguf file itself. Docker makes a folder where the source of a mount is missing.",
    ),
    KnownError(
        r"data is not within the file bounds|invalid magic|unexpectedly reached end of file|"
        r"exceeds remaining file size|failed to read (header|key-value pairs|tensor (info|data))",
        "The model's file is cut short, is a web page saved under its name, or is no GGUF file.",
        "Download it again, and check its size and SHA-256. Safetensors must be converted first.",
    ),
    KnownError(
        r"has invalid data|tensors with invalid data|bad GGUF version|is duplicated|"
        r"duplicate (key|tensor name)|invalid GGUF type|not a power of 2|has offset \d+, expected|"
        r"but must be in \[0|invalid number of (dimensions|elements)|error while reading (value|"
        r"key|tensor)|not a multiple of block size|"
        r"gguf_init_from\w+: (?!failed to open)\w+ .*(overflow|too long|is empty)",
        "The model's file is damaged.",
        "Download it again, and check its size and SHA-256. If those are right, use another "
        "publisher's file.",
    ),
    KnownError(
        r"failed to open GGUF file '(?P<path>.*)'",
        "The server cannot open {}: it is missing, or closed to the server's user.",
        "Check the path and its permissions, and in a container that its folder is mounted.",
    ),
    KnownError(
        r"mmap failed|mmap not supported|MapViewOfFile failed|CreateFileMappingA failed|"
        r"cannot mmap",
        "The model's file system cannot map it into memory.",
        "Copy the file to a local disk, or pass --load-mode none (on older builds, --no-mmap).",
    ),
    KnownError(
        r"error loading model: (read|l?seek|f?tell) error: ",
        "The model's file could not be read to its end.",
        "Copy it to a local disk. With --load-mode dio, remove that flag.",
    ),
    KnownError(
        r"attempt to override|KV override\b",
        "--override-kv gives a key a value that it cannot have.",
        "Write KEY=TYPE:VALUE with the key's own type (int, float, bool or str), or remove the "
        "flag.",
    ),
    KnownError(
        r"missing tensor '(?P<name>[\w.]+)|tensor '(?P<other>[\w.]+)' not found",
        "The file lacks the tensor {}, which the engine expects: one is newer than the other, or "
        "the file is only a draft head.",
        "Give the full model's file, use a newer llama.cpp (engine.version), and if the file is "
        "old download it again.",
    ),
    KnownError(
        r"wrong number of tensors|too many tensors created|missing tensor info mapping",
        "The file has tensors that the engine does not know: the model is newer than the engine, "
        "or was converted for another program.",
        "Use a newer llama.cpp (engine.version). In place of a file of Ollama's, take one from "
        "the Hub.",
        blames="build's age",
    ),
    KnownError(
        r"tensor '(?P<name>[\w.]+)' has wrong shape",
        "The tensor {} has another shape than the engine expects: the file was converted wrongly, "
        "or for a newer engine.",
        "Use a newer llama.cpp (engine.version). Failing that, use another publisher's file.",
        blames="build's age",
    ),
    KnownError(
        r"key not found in model: (?P<key>[\w.]+)|key (?P<other>[\w.]+) has wrong (array length|"
        r"type)",
        "The file's key {} is missing, or is not as the engine expects: the two are of different "
        "ages, or the file was made for another program.",
        "Download the model's current file from the Hub, and use a newer llama.cpp "
        "(engine.version).",
    ),
    KnownError(
        r"error loading model vocabulary|cannot find tokenizer (merges|vocab)",
        "The file's tokenizer is incomplete or damaged.",
        "Use another publisher's file, or convert the model again with its tokenizer files beside "
        "it.",
    ),
    KnownError(
        r"error loading model hyperparameters|prism\.hadamard|Hadamard-|"
        r"failed to init decision model",
        "The file describes a variant of its architecture that the engine does not take.",
        "Use a newer llama.cpp (engine.version). Failing that, use a file that llama.cpp's own "
        "converter made.",
        blames="build's age",
    ),
    KnownError(
        r"failed to find a compatible buffer type|no suitable buffer type found|"
        r"that cannot run the operation",
        "The device cannot compute with one of the model's tensor types, or with the KV cache's.",
        "Choose a common quantisation such as Q4_K_M or Q8_0, set kv_type: f16, and remove -ot.",
    ),
    KnownError(
        r"chat template parsing error|chat template error|"
        r"Unable to generate parser for this template",
        "The engine cannot use the model's chat template.",
        "Use a newer llama.cpp (engine.version). Or set the model's template to a Jinja file, or "
        "to chatml (--chat-template-file, --chat-template).",
    ),
)
