"""Every way in which one call to a cloud is made to go wrong."""

import signal

SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)


def faults_at(call):
    """Words that the stand-ins know, and (signal, whether the call has taken effect)."""
    if call.startswith(("GET ", "Describe", "Get")):
        about_machines = "deployments" in call or "instances" in call.lower()
        words = ["429", "500", "html", "html after", "lost", *["lag"] * about_machines]
        # A read has no effect to come before or after.
        return [*words, *((number, False) for number in SIGNALS)]
    words = ["429", "500", "500 after", "html", "html after", "lost", "drop"]
    return [*words, *((number, after) for number in SIGNALS for after in (False, True))]
