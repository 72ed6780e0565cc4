"""What the clouds' stand-ins share: their machines, and the ways in which a call goes wrong."""

import threading
from dataclasses import dataclass, field
from importlib import import_module

from llamalift.values.clouds import CLOUDS
from tests.standins.web import StandIn

_PAGE = b"<html><body>Bad gateway</body></html>"


def standin_for(name):
    """Return the class of a cloud's stand-in. It and its file are named as the client's are."""
    module, _, class_name = CLOUDS[name].client.removeprefix("llamalift.clouds.").partition(":")
    return getattr(import_module(f"tests.standins.{module.partition('.')[0]}"), class_name)


class Refusal(Exception):
    def __init__(self, status, code, message, headers=None, **more):
        self.status, self.code, self.message = status, code, message
        self.headers, self.more = headers, more


@dataclass
class Cut:
    """Something happens to the caller, who gets no answer."""

    action: object
    after: bool


@dataclass
class Rental:
    id: str
    account: str
    offer: dict
    public_keys: list
    status: str
    reads: int = 0
    host: object = None
    request: dict = field(default_factory=dict)


class CloudStandIn(StandIn):
    """Subclasses give `call_of`, `answer`, `refusal_body`, and the constants."""

    ENDED = ("terminated",)
    LAUNCH = THROTTLED = BROKEN = None
    KEY_VARIABLE = UNKNOWN_ID = None
    """The variable that names the key, and an id of the right form that no machine has."""

    def __init__(self, address, make_host=None):
        """Without `make_host`, machines come up at an address where nothing listens."""
        super().__init__(address)
        self.make_host = make_host
        self.deployments, self.calls = [], []
        self.held = set()
        """Statuses that machines do not leave."""
        self.faults = {}
        """For a call's name, or its number in `calls`, what its next ones get.

        A Refusal, a Cut, or a word. These leave it undone: `429`, `500`, `html`, `lost`. These
        spoil its answer once it is done: `drop`, `500 after`, `html after`. With `lag` it sees no
        machine.
        """
        self.reshaped = {}
        """For a call's name, a function that gives each of its answers another shape."""
        self.lagging = False
        self._lock = threading.RLock()

    def __exit__(self, *_):
        super().__exit__()
        self.reset()

    @property
    def billing(self):
        return [each for each in self.deployments if each.status not in self.ENDED]

    def end(self, deployment, status="terminated"):
        """Also what happens when someone presses stop in the console."""
        with self._lock:
            if deployment.host:
                deployment.host.delete()
            deployment.status, deployment.host = status, None

    def reset(self):
        for deployment in self.billing:
            self.end(deployment)
        self.deployments, self.calls, self.faults = [], [], {}

    def leftovers(self):
        """What a stack made beside its machine, and should have deleted."""
        return []

    def handle(self, exchange):
        call = self.call_of(exchange)
        with self._lock:
            keys = [key for key in (len(self.calls), call) if self.faults.get(key)]
            fault = self.faults[keys[0]].pop(0) if keys else None
            self.calls.append(call)
            undone = isinstance(fault, Refusal) or fault in ("429", "500", "html", "lost")
            if not (undone or (isinstance(fault, Cut) and not fault.after)):
                self.lagging = fault == "lag"
                try:
                    reply = self.answer(exchange, call)
                    if call in self.reshaped:
                        reply = reply[0], self.reshaped[call](reply[1])
                except Refusal as refusal:
                    reply = self._refuse(refusal)
        if isinstance(fault, Cut):
            fault.action()
        if isinstance(fault, Cut) or fault in ("drop", "lost"):
            return exchange.hang_up()
        if fault in ("html", "html after"):
            return exchange.reply(502 if fault == "html" else 200, _PAGE)
        if fault in ("429", "500", "500 after"):
            fault = self.THROTTLED if fault == "429" else self.BROKEN
        return exchange.reply(*(self._refuse(fault) if isinstance(fault, Refusal) else reply))

    def visible(self, account):
        return [] if self.lagging else [d for d in self.deployments if d.account == account]

    def _refuse(self, refusal):
        return refusal.status, self.refusal_body(refusal), refusal.headers

    def refusal_body(self, refusal):
        return {"error": {"code": refusal.code, "message": refusal.message, **refusal.more}}
