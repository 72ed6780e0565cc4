"""What EC2's types cost in a region today."""

import json
from dataclasses import dataclass
from datetime import datetime, timezone

from llamalift.clouds.answers import reading
from llamalift.clouds.aws import api
from llamalift.debug import log_swallowed
from llamalift.errors import LlamaliftError

# One of the few regions that serve the price list. It holds every region's prices.
_PRICE_LIST_REGION = "us-east-1"
# A type is listed many times: with licences, reserved, and as a Capacity Block at $0.
_PLAIN_LINUX = {
    "operation": "RunInstances",
    "operatingSystem": "Linux",
    "tenancy": "Shared",
    "capacitystatus": "Used",
}


@dataclass(frozen=True)
class Prices:
    """What AWS says that its types cost in one region."""

    usd: dict[str, float]
    """An hour, by type."""
    basis: str = ""
    failure: str | None = None
    """Why there are none."""


def on_demand(region: str, kinds: list[str]) -> Prices:
    """Ask AWS's price list. A failure is no error, since most types have a price in the table."""
    try:
        return Prices(_read_price_list(region, kinds), f"AWS's price list for {region}")
    except api.NotAllowed as error:
        log_swallowed(error)
        return Prices({}, failure="the credentials may not call pricing:GetProducts")
    except LlamaliftError as error:
        log_swallowed(error)
        return Prices({}, failure="pricing:GetProducts gave no usable answer")


def spot(region: str, kinds: list[str]) -> Prices:
    """Take the price of the dearest zone, since any of them may be the one with stock."""
    usd: dict[str, float] = {}
    for row in api.rows(
        region,
        "describe_spot_price_history",
        "SpotPriceHistory",
        InstanceTypes=kinds,
        ProductDescriptions=["Linux/UNIX"],
        StartTime=datetime.now(timezone.utc),
    ):
        kind = row["InstanceType"]
        usd[kind] = max(usd.get(kind, 0), float(row["SpotPrice"]))
    return Prices(usd, "today's spot price")


@reading("AWS", "price list")
def _read_price_list(region: str, kinds: list[str]) -> dict[str, float]:
    wanted = {**_PLAIN_LINUX, "regionCode": region}
    filters = [
        {"Type": "TERM_MATCH", "Field": key, "Value": value} for key, value in wanted.items()
    ]
    filters.append({"Type": "ANY_OF", "Field": "instanceType", "Value": ",".join(kinds)})
    usd: dict[str, float] = {}
    # Sent once: a network that hides this service must not hold up each `up` for long.
    for text in api.rows(
        _PRICE_LIST_REGION,
        "get_products",
        "PriceList",
        repeatable=False,
        ServiceCode="AmazonEC2",
        Filters=filters,
    ):
        product = json.loads(text)
        kind = product["product"]["attributes"]["instanceType"]
        for term in product["terms"].get("OnDemand", {}).values():
            for rate in term["priceDimensions"].values():
                if rate["unit"] == "Hrs" and (price := float(rate["pricePerUnit"]["USD"])):
                    usd[kind] = max(usd.get(kind, 0), price)
    return usd
