"""What is loaded beside the model: a projector, a draft, a LoRA adapter or a control vector."""

from llamalift.proof.known_errors.known_error import KnownError

ERRORS = (
    KnownError(
        r"CLIP cannot be used as main model|(unknown|unsupported) model architecture: 'clip'",
        "The file that was given as the model is a projector.",
        "Give the language model's file as the model, and this one as vision (--mmproj).",
    ),
    KnownError(
        r"unknown (vision )?projector type:? (?P<type>\w+)|"
        r"unsupported (?P<version>minicpmv version)",
        "The projector is newer than the engine, which lacks its type, {}.",
        "Use a newer llama.cpp (engine.version).",
        blames="build's age",
    ),
    KnownError(
        r"mismatch between text model|mmproj embedding size \d+ does not match|"
        r"mismatch between vision and audio",
        "The projector was made for another model, or another size of it.",
        "Take the mmproj file from the model's own repository.",
    ),
    KnownError(
        r"(CLIP|mmproj) model from .*Does this file exist",
        "The projector's file is missing, or is no GGUF file.",
        "Check the path of --mmproj, and download the file again if it is there.",
    ),
    KnownError(
        r"image_max_pixels \(\d+\) is less than|invalid image min/max pixels",
        "The most tokens for an image are set below the least.",
        "Raise --image-max-tokens, or lower --image-min-tokens.",
    ),
    KnownError(
        r"cannot run the audio generation",
        "The engine cannot make audio with this model and these settings.",
        "Take the projector from the model's own repository, and remove kv_type and --embeddings.",
    ),
    KnownError(
        r"(?i)failed to load (multimodal|CLIP|mmproj) model",
        "The projector's file is not as the engine expects: it is no projector, is damaged, or is "
        "of another age.",
        "Give --mmproj the current mmproj file of the model's repository. If it is that, use a "
        "newer llama.cpp (engine.version).",
    ),
    KnownError(
        r"model doesn't contain MTP layers|MTP requires the NextN block",
        "Multi-token prediction was asked for, and the model's file has no head for it.",
        "Use a file that has the head, give the head's own file as the draft (-md), or remove "
        "--spec-type draft-mtp.",
    ),
    KnownError(
        r"requires ctx_other to be set",
        "The file that was given as the model is a draft head, which cannot run alone.",
        "Give the full model's file as the model, and this one as its draft (-md).",
        also=r"failed to create.context with",
    ),
    KnownError(
        r"draft model is not eagle3|requires a DFlash draft model|"
        r"does not match the draft model: use|draft-lilicorr cannot be combined|"
        r"draft-simple requires a draft context",
        "--spec-type does not name the kind of draft that was given.",
        "Give the draft with -md, and remove --spec-type, so that the engine takes the kind from "
        "the file.",
    ),
    KnownError(
        r"DSpark draft has no confidence head",
        "This draft cannot say how sure it is.",
        "Pass --spec-draft-p-min 0.",
    ),
    KnownError(
        r"draft vocabs are not compatible|draft model vocab type must match|"
        r"is not compatible with the target model",
        "The draft has another vocabulary than the model.",
        "Choose a draft of the model's own family.",
    ),
    KnownError(
        r"synthetic acceptance",
        "The flags for synthetic acceptance, which are for benchmarks, are not valid here.",
        "Remove them from the command line or from extra_args.",
    ),
    KnownError(
        r"failed to create MTP context",
        "The draft got no context: it does not belong to this model, or does not fit.",
        "Use the head from the model's own repository, lower context, or do without the draft.",
    ),
    KnownError(
        r"arch and LoRA arch mismatch|LoRA tensor .* (does not exist in base|has incorrect shape)|"
        r"tensor .* has incorrect shape \(hint: maybe wrong base",
        "The LoRA adapter was made for another model.",
        "Use the base model that the adapter's card names, or remove the adapter.",
    ),
    KnownError(
        r"LoRA tensor .* (has unexpected suffix|is missing one component)|"
        r"lora_a tensor is not transposed",
        "The adapter holds tensors that are no LoRA factors, or is in a format of the past.",
        "Give its PEFT folder under lora, or convert it again with convert_lora_to_gguf.py.",
    ),
    KnownError(
        r"LoRA tensor .* targets a prism\.hadamard",
        "The adapter changes a table that this model's file stores rotated.",
        "Use an adapter that leaves the embeddings alone, or another file of the model.",
    ),
    KnownError(
        r"failed to (load|apply) lora adapter",
        "The adapter's file is missing, damaged, or no LoRA adapter in GGUF.",
        "Check its path, and convert the adapter with llama.cpp's convert_lora_to_gguf.py.",
    ),
    KnownError(
        r"failed to load control vector|control vector n_embd does not match",
        "The control vector is missing, damaged, or made for another model.",
        "Make it anew for this model, or remove --control-vector.",
    ),
)

# Any fault of a model's file can lie behind this, so those come first.
DRAFT_NOT_LOADED = KnownError(
    r"failed to load draft model",
    "The draft's file did not load.",
    "Check the path of -md, and that the file loads with this build; or do without the draft.",
)
