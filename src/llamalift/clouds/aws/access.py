"""What lets a user in to one stack's machine: its subnet, security group and key pair."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from llamalift.clouds.aws import api
from llamalift.clouds.protocol import STACK_TAG, LaunchRequest
from llamalift.clouds.rest import ApiError
from llamalift.debug import log_swallowed
from llamalift.errors import BadInput
from llamalift.files import fingerprint

T = TypeVar("T")
Rule = tuple[str, int | None, int | None, str]
"""Protocol, first port, last port, and the addresses that it lets in."""

ANYWHERE = "0.0.0.0/0"
_NOT_YET = ("InvalidGroup.NotFound", "InvalidKeyPair.NotFound")
_WAITS = (1, 2, 4, 8, 15, 30, 60)


def subnets(region: str, own: str | None) -> list[dict[str, Any]]:
    """Return the user's own subnet, or else the default one of each zone."""
    wanted = {"subnet-id": [own]} if own else {"default-for-az": ["true"]}
    found = list(api.rows(region, "describe_subnets", "Subnets", Filters=api.filters(wanted)))
    if not found:
        if own:
            raise BadInput(
                f"There is no subnet {own} in {region}.",
                remedy="Check machine.subnet and machine.region.",
            )
        raise BadInput(
            f"The AWS account has no default VPC in {region}.",
            remedy=f"Set machine.subnet, or run `aws ec2 create-default-vpc --region {region}`.",
        )
    return sorted(found, key=lambda subnet: subnet["AvailabilityZone"])


def key_name(request: LaunchRequest) -> str:
    """Return the name of the stack's key pair, which changes with the key."""
    return f"{_name(request.label)}-{fingerprint(request.public_key, 8)}"


def import_key(request: LaunchRequest) -> None:
    """Give AWS the request's public key, unless it has it already."""
    _change_once(
        "InvalidKeyPair.Duplicate",
        request.offer.region,
        "import_key_pair",
        KeyName=key_name(request),
        PublicKeyMaterial=request.public_key.encode(),
        TagSpecifications=api.tagged({STACK_TAG: request.label}, "key-pair"),
    )


def ready_group(request: LaunchRequest, vpc: str) -> str:
    """Give the stack's security group exactly the request's rules, and return its id."""
    region = request.offer.region
    _change_once(
        "InvalidGroup.Duplicate",
        region,
        "create_security_group",
        GroupName=_name(request.label),
        Description="The machine of one llamalift stack",
        VpcId=vpc,
        TagSpecifications=api.tagged({STACK_TAG: request.label}, "security-group"),
    )

    def read() -> dict[str, Any]:
        for group in _groups(region, request.label):
            if group["VpcId"] == vpc:
                return group
        raise ApiError("AWS", _NOT_YET[0], {"message": "the new security group does not show"})

    group = once_visible(read)
    wanted: set[Rule] = {("tcp", port, port, ANYWHERE) for port in request.ports}
    wanted |= {("tcp", 22, 22, block) for block in request.wanted.allow_ssh_from or [ANYWHERE]}
    for rule in sorted(wanted - _rules(group), key=str):
        _change_rule(region, group["GroupId"], "authorize", rule)
    for rule in sorted(_rules(group) - wanted, key=str):
        _change_rule(region, group["GroupId"], "revoke", rule)
    return str(group["GroupId"])


def remove(region: str, label: str) -> None:
    """Delete the stack's key pairs and security groups in a region."""
    ours = api.filters({"key-name": [f"{_name(label)}-*"]})
    for pair in api.call(region, "describe_key_pairs", Filters=ours)["KeyPairs"]:
        api.call(region, "delete_key_pair", KeyName=pair["KeyName"])
    for group in _groups(region, label):
        _change_once(_NOT_YET[0], region, "delete_security_group", GroupId=group["GroupId"])


def once_visible(work: Callable[[], T]) -> T:
    """Return what `work` does, trying again while AWS does not yet see a group or key pair.

    A call may not see what the one before it made. It is then refused, and has done nothing.
    """
    for wait in _WAITS:
        try:
            return work()
        except ApiError as error:
            if error.code not in _NOT_YET:
                raise
            log_swallowed(error)
        time.sleep(wait)
    return work()


def _name(label: str) -> str:
    return f"llamalift-{label}"


def _groups(region: str, label: str) -> list[dict[str, Any]]:
    ours = api.filters({"group-name": [_name(label)]})
    return list(api.rows(region, "describe_security_groups", "SecurityGroups", Filters=ours))


def _rules(group: dict[str, Any]) -> set[Rule]:
    return {
        (each["IpProtocol"], each.get("FromPort"), each.get("ToPort"), block["CidrIp"])
        for each in group["IpPermissions"]
        for block in each.get("IpRanges", ())
    }


def _change_rule(region: str, group: str, how: str, rule: Rule) -> None:
    protocol, first, last, block = rule
    ports = {} if first is None else {"FromPort": first, "ToPort": last}
    permissions = [{"IpProtocol": protocol, **ports, "IpRanges": [{"CidrIp": block}]}]
    done = "InvalidPermission.Duplicate" if how == "authorize" else "InvalidPermission.NotFound"
    action = f"{how}_security_group_ingress"
    once_visible(
        lambda: _change_once(done, region, action, GroupId=group, IpPermissions=permissions)
    )


def _change_once(done: str, region: str, action: str, **arguments: Any) -> None:
    """Make a change. The error `done` says that it has been made already."""
    try:
        api.call(region, action, **arguments)
    except ApiError as error:
        if error.code != done:
            raise
        log_swallowed(error)
