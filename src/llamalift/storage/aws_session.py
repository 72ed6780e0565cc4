"""AWS credentials, for EC2 and S3 alike: opening them, and saying how to renew them."""

import os
import shlex
import sys
from typing import Any
from urllib.request import getproxies

from llamalift.debug import hide
from llamalift.errors import BadInput
from llamalift.onhost.download.proxies import network_advice, proxy_for

KEY_NAME = "AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"


def open_session(profile: str | None = None) -> Any:
    """Return a boto3 session. It has a region, since renewing an `aws login` needs one."""
    import boto3
    from botocore.exceptions import BotoCoreError

    for variable in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        if profile is None and not os.environ.get(variable, "").isascii():
            raise BadInput(
                f"{variable} holds characters that no key has, such as curly quotes. Copy it again."
            )
    try:
        session = boto3.Session(profile_name=profile, region_name=os.getenv("AWS_REGION") or None)
        if session.region_name:
            return session
        return boto3.Session(profile_name=profile, region_name="us-east-1")
    except BotoCoreError as error:
        raise BadInput(f"AWS's settings cannot be used: {error}. Check AWS_PROFILE.") from None


def open_client(session: Any, service: str, config: Any, **options: Any) -> Any:
    """Return a boto3 client that goes through the same proxy as llamalift's other clients."""
    from botocore.config import Config

    client = session.client(service, config=config, **options)
    if not getproxies():
        return client
    # Only a client can tell its address. boto3 alone knows no IPv6 and no ranges in no_proxy.
    proxy = proxy_for(client.meta.endpoint_url)
    proxies = {"http": proxy.url, "https": proxy.url} if proxy else {}
    return session.client(service, config=config.merge(Config(proxies=proxies)), **options)


def connection_advice(error: Any) -> str:
    """Return what to check after a failure of botocore's, with any variable that bears on it."""
    from botocore.exceptions import SSLError

    bundles = [name for name in ("AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE") if os.environ.get(name)]
    if isinstance(error, SSLError) and bundles:
        return f"Check the certificates in {bundles[0]}."
    # An error that is the proxy's own does not say which address was asked for.
    usual = os.environ.get("AWS_ENDPOINT_URL") or "https://amazonaws.com"
    return network_advice(getattr(error, "kwargs", {}).get("endpoint_url") or usual)


def require_credentials(session: Any) -> None:
    """Renew the credentials if that is due, or say what the user must do.

    This comes before a call, so that a failure here is known to have sent nothing. Errors that
    may pass, and a lack of any credentials, are left to the caller.
    """
    from botocore import exceptions

    try:
        if not (sys.stdin and sys.stdin.isatty()):
            refuse_mfa_profile(session)
        if credentials := session.get_credentials():
            frozen = credentials.get_frozen_credentials()
            hide(frozen.secret_key or "")
            hide(frozen.token or "")
    # botocore raises RuntimeError for credentials that are past their expiry.
    except (exceptions.BotoCoreError, exceptions.ClientError, RuntimeError) as error:
        if _may_pass(error):
            raise
        raise BadInput(
            f"The AWS credentials cannot be used: {str(error).rstrip('.')}. {how_to_renew(session)}"
        ) from None


def refuse_mfa_profile(session: Any) -> None:
    """Refuse a profile that asks for a code, which Pulumi's plugin and the timer cannot type."""
    asks = any("role_arn" in each and "mfa_serial" in each for each in _profiles(session).values())
    if asks and not _keys_are_exported(session):
        raise BadInput(
            f"The AWS profile {session.profile_name} asks for an MFA code, and the parts of "
            "llamalift that rent and stop machines have no terminal to ask on. Run "
            f"{_export(session)}, and try again in that shell."
        )


def how_to_renew(session: Any) -> str:
    """Name the command that renews this kind of credentials."""
    if _keys_are_exported(session):
        if os.environ.get("AWS_SESSION_TOKEN"):
            return f"Those in AWS_ACCESS_KEY_ID are temporary: renew them with {_export(session)}."
        return f"Check or renew {KEY_NAME}."
    for name, profile in _profiles(session).items():
        if "login_session" in profile:
            return f"Run `aws login --profile {shlex.quote(name)}`."
        if "sso_session" in profile or "sso_start_url" in profile:
            return f"Run `aws sso login --profile {shlex.quote(name)}`."
    return f"Check or renew {KEY_NAME}."


def _may_pass(error: Any) -> bool:
    """Return whether the network or AWS is at fault, so that the call may work in a moment."""
    from botocore import exceptions

    if isinstance(error, exceptions.ClientError):
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        return bool(status >= 500 or error.response["Error"].get("Code") == "Throttling")
    return isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError)


def _keys_are_exported(session: Any) -> bool:
    """Return whether exported keys are used. They win over AWS_PROFILE, not over an argument."""
    named = "profile" in session._session.instance_variables()
    return bool(os.environ.get("AWS_ACCESS_KEY_ID")) and not named


def _profiles(session: Any) -> dict[str, dict[str, Any]]:
    """Return the session's profile, and each that it takes its credentials from."""
    known = session._session.full_config["profiles"]
    name = session.profile_name
    chain: dict[str, dict[str, Any]] = {}
    while name in known and name not in chain:
        chain[name] = known[name]
        name = known[name].get("source_profile")
    return chain


def _export(session: Any) -> str:
    profile = shlex.quote(session.profile_name)
    return f'`eval "$(aws configure export-credentials --profile {profile} --format env)"`'
