"""The AWS services that moto lacks: the price list, and the sign-in behind `aws login`."""

import hashlib
import json
from datetime import datetime, timedelta, timezone

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.standins.s3 import SECRET

_PAGE = 2
_PLAIN = {
    "operation": "RunInstances",
    "operatingSystem": "Linux",
    "tenancy": "Shared",
    "capacitystatus": "Used",
    "preInstalledSw": "NA",
    "marketoption": "OnDemand",
}
# How else a type is listed, and at what multiple of its price.
_VARIANTS = [
    ({"operation": "RunInstances:CB", "marketoption": "CapacityBlock"}, 0),
    ({}, 1),
    ({"operation": "RunInstances:0002", "operatingSystem": "Windows"}, 1.4),
    ({"operation": "RunInstances:0004", "preInstalledSw": "SQL Std"}, 2),
    ({"tenancy": "Dedicated"}, 1.1),
    ({"capacitystatus": "AllocatedCapacityReservation"}, 0),
]


def _error(status, kind, **fields):
    return status, {"__type": kind, "message": "No.", **fields}, {"x-amzn-ErrorType": kind}


class PriceList:
    def __init__(self):
        self.allowed = True
        self.usd = {("us-east-1", "g4dn.xlarge"): 0.526}
        """By region and type."""

    def answer(self, exchange, region):
        asked = json.loads(exchange.body)
        if not self.allowed or region not in ("us-east-1", "eu-central-1", "ap-south-1"):
            return _error(400, "AccessDeniedException")
        filters = asked["Filters"]
        if any(not 0 < len(each["Value"]) <= 1024 for each in filters):
            return _error(400, "InvalidParameterException")
        found = [
            json.dumps(product)
            for product in self._products()
            if all(_matches(product["product"]["attributes"], each) for each in filters)
        ]
        start = int(asked.get("NextToken", 0))
        more = {"NextToken": str(start + _PAGE)} if start + _PAGE < len(found) else {}
        return 200, {"FormatVersion": "aws_v1", "PriceList": found[start : start + _PAGE], **more}

    def _products(self):
        for (region, kind), usd in self.usd.items():
            for changes, multiple in _VARIANTS:
                attributes = {**_PLAIN, "regionCode": region, "instanceType": kind, **changes}
                terms = {"OnDemand": _term(usd * multiple), "Reserved": _term(usd * 0.6)}
                yield {"product": {"attributes": attributes}, "terms": terms}


def _term(usd):
    rate = {"unit": "Hrs", "pricePerUnit": {"USD": f"{usd:.10f}"}}
    return {"SKU.TERM": {"priceDimensions": {"SKU.TERM.RATE": rate}}}


def _matches(attributes, wanted):
    values = wanted["Value"].split(",") if wanted["Type"] == "ANY_OF" else [wanted["Value"]]
    return attributes.get(wanted["Field"]) in values


class SignIn:
    """`aws login` leaves keys that last 15 minutes, and a token that renews them for some hours."""

    EXPIRED_KEY = "expired"
    SESSION = "arn:aws:iam::100000000000:root"

    def __init__(self):
        self.expired = False

    def log_in(self, home, profile="default"):
        """Leave what `aws login` did an hour ago, so that its keys are due to be renewed."""
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        expiry = datetime.now(timezone.utc) - timedelta(minutes=45)
        token = {
            "accessToken": {
                **_keys(self.EXPIRED_KEY),
                "accountId": "100000000000",
                "expiresAt": f"{expiry:%Y-%m-%dT%H:%M:%SZ}",
            },
            "refreshToken": "refresh",
            "clientId": "arn:aws:signin:::devtools/same-device",
            "dpopKey": key.decode(),
        }
        cache = home / ".aws/login/cache"
        cache.mkdir(parents=True, exist_ok=True)
        name = hashlib.sha256(self.SESSION.encode()).hexdigest()
        (cache / f"{name}.json").write_text(json.dumps(token))
        section = profile if profile == "default" else f"profile {profile}"
        (home / ".aws/config").write_text(f"[{section}]\nlogin_session = {self.SESSION}\n")

    def answer(self, exchange):
        if "DPoP" not in exchange.headers:
            return _error(400, "ValidationException", error="INVALID_REQUEST")
        if self.expired:
            return _error(401, "AccessDeniedException", error="TOKEN_EXPIRED")
        renewed = {"accessToken": _keys("dummy"), "expiresIn": 900, "refreshToken": "refresh"}
        return 200, {**renewed, "tokenType": "aws_sigv4"}


def _keys(key):
    return {"accessKeyId": key, "secretAccessKey": SECRET, "sessionToken": "session"}
