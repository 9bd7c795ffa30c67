"""Connections to object storage: their credentials, and their patience."""

import os
import re
import time
from collections.abc import Callable
from datetime import timedelta
from functools import lru_cache
from typing import Any, TypeVar

import obstore
from obstore.exceptions import BaseError, GenericError

from dxm._errors import InputError

T = TypeVar("T")

# For a request that fails at once. Long enough to outlast a server's restart.
RETRIES: Any = {
    "max_retries": 100,
    "retry_timeout": timedelta(seconds=20),
    "backoff": {
        "init_backoff": timedelta(seconds=0.2),
        "max_backoff": timedelta(seconds=2),
        "base": 2,
    },
}
#: How long the first attempt waits for an answer. Each further one waits twice as long.
SILENCE_SECONDS = 25.0
ATTEMPTS = 3
#: An upload gets no answer until all of it is sent, so it has this much longer for each megabyte.
SECONDS_PER_MEGABYTE = 8.0
# With all settings of one line, obstore finds the credentials. With fewer it would ask EC2.
CREDENTIAL_SETTINGS = (
    ("AWS_ACCESS_KEY_ID",),
    ("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"),
    ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",),
    ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
)
TRUE = ("1", "true", "on", "yes", "y")  # as obstore reads a setting
# obstore reads these from the environment, as AWS_ALLOW_HTTP and so on, only if it is given none.
CLIENT_OPTIONS = {
    *("allow_http", "allow_invalid_certificates", "http1_only", "http2_only", "user_agent"),
    *("proxy_url", "proxy_ca_certificate", "proxy_excludes"),
    *("connect_timeout", "read_timeout", "timeout", "pool_idle_timeout", "pool_max_idle_per_host"),
}
PREFIXES = {"gs": "GOOGLE_"} | dict.fromkeys(("az", "azure", "abfs", "abfss", "adl"), "AZURE_")

Settings = tuple[tuple[str, str], ...]


def request(url: str, send: Callable[[Any], T], upload_bytes: int = 0) -> T:
    """Call ``send`` with the obstore store at ``url``, and again if it stalls or is cut off."""
    prefix = PREFIXES.get(_scheme(url), "AWS_")
    settings = tuple((name, value) for name, value in os.environ.items() if name.startswith(prefix))
    patience = SILENCE_SECONDS + SECONDS_PER_MEGABYTE * (upload_bytes >> 20)
    for _ in range(ATTEMPTS - 1):
        store = _connection(url, settings, patience)
        started = time.monotonic()
        try:
            return _send_until_answered(send, store)
        except GenericError:
            if time.monotonic() - started < patience:  # no stall, so it has been retried
                raise
        patience *= 2
    return _send_until_answered(send, _connection(url, settings, patience))


def _send_until_answered(send: Callable[[Any], T], store: Any) -> T:
    """obstore gives up at once on a conditional put whose connection broke. dxm's may be resent."""
    deadline = time.monotonic() + RETRIES["retry_timeout"].total_seconds() / 2
    while True:
        try:
            return send(store)
        except GenericError as error:
            if "HTTP error" not in str(error) or time.monotonic() >= deadline:
                raise
        time.sleep(RETRIES["backoff"]["init_backoff"].total_seconds())


def _scheme(url: str) -> str:
    return url.partition("://")[0].lower()


@lru_cache(maxsize=64)
def _connection(url: str, settings: Settings, patience: float) -> Any:
    # A download may take as long as it needs, while bytes keep coming.
    client: dict[str, Any] = {
        "read_timeout": timedelta(seconds=patience),
        "timeout": timedelta(days=1),
    }
    for name, value in settings:
        option = name.partition("_")[2].lower()
        if option in CLIENT_OPTIONS:
            client[option] = value
    options: dict[str, Any] = {"retry_config": RETRIES, "client_options": client}
    if _scheme(url) in ("s3", "s3a"):
        options |= _credentials(settings)
    try:
        return obstore.store.from_url(url, **options)
    except (BaseError, ValueError) as error:
        raise InputError(f"{url} is not a usable URL: {reason_for(error)}.") from None


@lru_cache(maxsize=4)
def _credentials(settings: Settings) -> dict[str, Any]:
    """Those that boto3 finds, as in a profile, unless obstore can use the environment's."""
    given = dict(settings)
    is_anonymous = given.get("AWS_SKIP_SIGNATURE", "").lower() in TRUE
    if is_anonymous or any(all(map(given.get, names)) for names in CREDENTIAL_SETTINGS):
        return {}
    import boto3
    import botocore.session
    from botocore.exceptions import BotoCoreError, ClientError
    from obstore.auth.boto3 import Boto3CredentialProvider

    try:
        core = botocore.session.Session()
        if given.get("AWS_EC2_METADATA_DISABLED", "").lower() != "false":
            core.get_component("credential_provider").remove("iam-role")
        session = boto3.Session(botocore_session=core, region_name=given.get("AWS_REGION"))
        if session.get_credentials() is None:
            raise InputError(
                "There are no credentials for S3. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
                "or AWS_PROFILE, or run `aws configure`. For the role of an EC2 machine, set "
                "AWS_EC2_METADATA_DISABLED=false."
            )
        # Keys that boto3 renews have at least ten minutes left.
        provider = Boto3CredentialProvider(session, ttl=timedelta(minutes=9))
        provider()
        endpoint = core.get_scoped_config().get("endpoint_url")
    except InputError:
        raise
    except (BotoCoreError, ClientError, ValueError) as error:
        raise InputError(f"Can't use the AWS profile or role: {reason_for(error)}.") from None
    if endpoint and not any(name.startswith("AWS_ENDPOINT") for name in given):
        return {"credential_provider": provider, "endpoint": endpoint}
    return {"credential_provider": provider}


def reason_for(error: BaseException) -> str:
    """S3's refusals are XML, of which only the message is of use."""
    refusal = re.search("<Message>(.+?)</Message>", str(error))
    text = refusal[1] if refusal else str(error)
    return text.partition("\n")[0].rstrip(".")
