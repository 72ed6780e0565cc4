"""A download of a model that is refused or breaks off."""

from llamalift.proof.known_errors.known_error import KnownError

ERRORS = (
    KnownError(
        r"(?i)(HTTP(/\S+| Error| status)?|status( code)?|returned error|error \(|failed \()"
        r"[:= ]*40[13]\b|40[13] (Client Error|Forbidden for)|ERROR 40[13]:|GatedRepo",
        "The download was refused (401 or 403): the model is gated, private or misspelt.",
        "Check its name, accept its terms on the Hub, and set HF_TOKEN.",
    ),
    KnownError(
        r"(?i)(HTTP(/\S+| Error| status)?|status( code)?|returned error|error \(|failed \()"
        r"[:= ]*429\b|429:? (Client Error|Too Many Requests)",
        "The server's rate limit was reached (429).",
        "Wait as long as it asks, at most five minutes on the Hub. HF_TOKEN raises the limit.",
    ),
    KnownError(
        r"invalid HF repo format",
        "-hf does not name a repository.",
        "Write it as USER/MODEL, or USER/MODEL:QUANTISATION.",
    ),
    KnownError(
        r"no GGUF files found in repository|No GGUF layer found",
        "The repository has no GGUF file, or none with that tag.",
        "Name a repository of GGUF files and a tag that one of them has. `llamalift fit` lists "
        "them.",
    ),
    KnownError(
        r"file '.*' not found in repository|(GET failed \(|status(:| code:) )404\b",
        "The repository or the file does not exist (404).",
        "Copy its name from its page on the Hub.",
    ),
    KnownError(
        r"not available in cache \(offline mode\)",
        "The server is offline, and the model is not in its cache.",
        "Remove --offline and LLAMA_OFFLINE, or pass the file with -m.",
    ),
    KnownError(
        r"path_model, and file must be defined|failed to load model,? ''",
        "-hf led to no file: the repository has none with that tag, or it was not reached.",
        "Check the name and the tag, and remove --offline; or pass a file with -m.",
    ),
    KnownError(
        r"failed to create cache directory|error opening local file for writing|"
        r"error writing to file|Failed to find \$HOME|Failed to determine HF cache|"
        r"unable to rename file",
        "The server cannot write to its cache of downloads.",
        "Set LLAMA_CACHE to a folder that its user may write to, on a disk with room.",
    ),
    KnownError(
        r"SSL (server|peer) (hostname )?verification failed|(?i:certificate.verify.failed)|"
        r"SSL certificate problem",
        "The download's TLS certificate is not trusted.",
        "Install ca-certificates. Behind a proxy that opens TLS, set SSL_CERT_FILE to its "
        "certificate.",
    ),
    KnownError(
        r"invalid URL|unsupported URL scheme|invalid IPv6 URL",
        "The model's address is not a URL that the engine takes.",
        "Give a whole https:// address, or pass a file with -m.",
    ),
    KnownError(
        r"HTTPLIB failed|download failed after \d+ attempts|cannot make GET request|"
        r"too many redirects|failed to (download|resolve) model|Docker Model download failed",
        "The engine could not download the model.",
        "Check the name, the host's network and any proxy; or download the file yourself and pass "
        "it with -m.",
    ),
)
