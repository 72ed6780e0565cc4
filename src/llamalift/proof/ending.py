"""How one process's log ends: loading, serving, stopped on request, or failed."""

import re
from dataclasses import dataclass

from llamalift.proof.lines import says

_LOADED = re.compile(r"model loaded|(?<!HTTP server) listening on|Uvicorn running|prompt eval time")
# Only the main loop writes these. HTTP threads go on for a moment after a crash.
_ALIVE = re.compile(
    r"stop processing|all slots are idle|task id = \d+, error:|retrying without pipeline"
)
_STOP = re.compile(
    r"Received second interrupt|exit command received|stopping model instance|force-killing|"
    r"systemd\[\d+\]: Stopping |Gracefully [Ss]topping|Container \S+ Stopping|CANCELLED AT|"
    r"INFO: Shutting down|KeyboardInterrupt|\^C|status=(1/HUP|2/INT|15/TERM|130\b|143\b)|"
    r"the server ended: (Terminated|Interrupt|Hangup)"
)
_STOPPED = re.compile(r"systemd\[\d+\]: Stopped ")
_FAILED_START = (
    r"error loading model|(failed|unable) to load (\w+ )?model|model loading error|exiting due to|"
    r"(?i:failed to (create (llama_|MTP )?context|initialize the context|load model from))|"
    r"failed to allocate (\S+ buffer of|buffer for|compute)|cudaMalloc failed|invalid device|"
    r"error while (loading shared|handling (argument|environment))|couldn't bind HTTP|"
    r"error: (invalid|unknown) argument|Failed to load shared library|Model path does not exist|"
    r"failed to (resolve|download) model|failed to initialize (HTTP server|router)|"
    r"chat template parsing error|failed to load lora adapter|HTTPS is not supported|"
    r"llamalift: (refused to serve|\[Errno)"
)
_CRASH = (
    r"(CUDA|ROCm|MUSA) error( \d+ at|:)|rocBLAS error|HSA_STATUS_ERROR|"
    r"(Memory access fault|HW Exception) by GPU|GGML_ASSERT|ggml_(abort|print_backtrace)|"
    r"\w\.(cpp|cuh?|[chm]):\d+: (?!note|warning|error|FINISHME)|"
    r"terminate called|uncaught exception of|"
    r"double free or corruption|free\(\): invalid|stack smashing detected|Fatal Python error"
)
_BY_SHELL = (
    r"Illegal instruction|Segmentation fault|Bus error|Floating point exception|Abort trap|"
    r"Aborted( \(core|$)|(^|[:|>+Z\d] )(Killed|Aborted)($|: 9| (?!signal)\S)|"
    r"(zsh:|\] \d+) (killed|abort|segmentation fault|bus error|illegal hardware)"
)
# Exit codes 130 and 143 are those of Ctrl-C and of a request to stop.
_BAD_CODE = r"(?!(0|130|143)\b)-?\d+"
_BY_SUPERVISOR = (
    rf"Main process exited, code=\w+, status={_BAD_CODE}|code=(dumped|killed)|"
    r"status=\d+/(ILL|SEGV|ABRT|KILL|BUS)|killed by the OOM killer|systemd-oomd killed|"
    r"Failed with result '(oom-kill|signal|core-dump|watchdog|exit-code)|"
    r"oom-kill:.*task=llama|llama\S*\[\d+\]:? (segfault|trap|general protection)|"
    r"\(llama\S*\) of user \d+ (dumped core|terminated abnormally)|sending SIGKILL .{0,40}llama|"
    rf"(exited with (code|status) |Exited \(|[Ee]xit ?Code[:=] ?){_BAD_CODE}|"
    rf'"OOMKilled": ?true|"ExitCode": ?{_BAD_CODE}|'
    r"OOMKilled(?!\W+false)|container oom |oom[-_]kill event|llamalift: the server ended"
)
# A server can outlive its GPU, and then answers each request with an error.
_GPU_LOST = re.compile(
    r"DeviceLost|DEVICE_LOST|ggml_vulkan: device lost|backend is in error state|"
    r"fallen off the bus|GPU is lost|Unable to determine the device handle|"
    r"Xid \(\S+\): ((48|62|64|74|79|95|119|120|140)\b|\d+, pid=\d+, name=llama)|"
    r"amdgpu.{0,99}(GPU reset begin|uncorrectable hardware|lost from bus|[Pp]rocess llama)"
)
_FATAL = re.compile("|".join([_FAILED_START, _CRASH, _BY_SHELL, _BY_SUPERVISOR]))
# Nearly all of a long log is these, and they are about one request.
_ROUTINE = re.compile(
    r"\b(slot|srv|res|que) \S+ ?: (?!\w*decode\(\)|instance name=|failed to load)|\.\d{3} D "
)


@dataclass
class RunEnding:
    """Takes the lines of one process, and those that its supervisors wrote about it."""

    loaded: bool = False
    fatal: str | None = None
    """The first line of the failure that ended it."""
    has_lost_gpu: bool = False
    is_stopping: bool = False
    """It was told to stop. What goes wrong on the way out is no failure."""

    def take(self, line: str) -> None:
        """Move on by one line."""
        if shows_work(line):
            self.loaded = True
            self.is_stopping = False
            self.fatal = None
            self.has_lost_gpu = False
        elif _ALIVE.search(line):
            if not self.has_lost_gpu:
                self.fatal = None
        elif _STOP.search(line) or (self.loaded and "cleaning up before exit" in line):
            self.is_stopping = True
        elif _STOPPED.search(line):
            self.is_stopping = False
        elif self.is_stopping or "normal during memory fitting" in line:
            return
        elif self._says(_GPU_LOST, line):
            self.fatal = self.fatal or line
            self.has_lost_gpu = True
        elif not self.fatal and self._says(_FATAL, line):
            self.fatal = line

    def _says(self, pattern: re.Pattern[str], line: str) -> bool:
        """Return whether the words are the line's own. Once it serves, it may quote a client."""
        if not self.loaded:
            return bool(pattern.search(line))
        return not _ROUTINE.search(line) and says(pattern, line)


def shows_work(line: str) -> bool:
    """Return whether a line says that a model has loaded, or that a request was answered."""
    return bool(_LOADED.search(line))
