"""The GPUs of RunPod's stand-in, with the phantom prices that the real catalog shows."""

from dataclasses import dataclass, field


@dataclass
class Gpu:
    """A row of the catalog. A tier with no price does not sell it."""

    id: str
    memory: int
    prices: dict
    centres: tuple = ()
    """Where the Secure Cloud has it. The Community Cloud names no place."""
    free: int = 1
    """The most that one host has free."""
    cuda: dict = field(default_factory=lambda: {"SECURE": "13.2", "COMMUNITY": "12.4"})

    def has(self, tier, count, cuda):
        placed = tier == "COMMUNITY" or self.centres
        new_enough = version_of(self.cuda[tier]) >= version_of(cuda or "0.0")
        return bool(tier in self.prices and placed and count <= self.free and new_enough)

    def shown(self, tier, count, cuda):
        row = {"id": self.id, "name": self.id, "pool": None, "memory": self.memory}
        for name, phantom in (("secure", 0), ("community", 0.5)):
            row[name] = sold = name.upper() in self.prices
            row.setdefault("price", {})[name] = self.prices.get(name.upper(), phantom)
            row.setdefault("maxCount", {})[name] = 8 if sold else 0
        # A tier that does not sell it still claims stock.
        free = self.has(tier, count, cuda) or tier not in self.prices
        row["availability"] = "LOW" if free else "NONE"
        row["cudaVersions"] = [
            {"version": self.cuda[tier], "available": free},
            {"version": "13.3", "available": False},
        ]
        if free and tier == "SECURE" and self.centres:
            row["dataCenters"] = [{"id": id_, "availability": "LOW"} for id_ in self.centres]
        return row


def list_gpus():
    both = ("US-KS-2", "EU-RO-1")
    mig = "NVIDIA RTX PRO 6000 Blackwell Server Edition MIG 1g.24gb"
    gpus = [
        Gpu("unknown", 0, {}),
        Gpu("NVIDIA RTX A5000", 24, {"SECURE": 0.27}),
        Gpu("NVIDIA GeForce RTX 3090", 24, {"COMMUNITY": 0.22}),
        Gpu("NVIDIA RTX A6000", 48, {"SECURE": 0.59, "COMMUNITY": 0.33}, both, free=2),
        Gpu(mig, 24, {"SECURE": 0.69}, ("US-KS-2",)),
        Gpu("NVIDIA GeForce RTX 4090", 24, {"SECURE": 0.89, "COMMUNITY": 0.34}, ("EUR-IS-1",)),
        Gpu("AMD Instinct MI300X OAM", 192, {"SECURE": 2.39}, ("EU-RO-1",)),
        Gpu("NVIDIA H100 80GB HBM3", 80, {"SECURE": 3.99}, ("US-KS-2",)),
    ]
    return {each.id: each for each in gpus}


def version_of(text):
    return [int(number) for number in text.split(".")]
