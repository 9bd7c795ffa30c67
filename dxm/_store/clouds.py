"""The credentials for S3, Google Cloud Storage and Azure Blob Storage.

Where obstore finds none, it asks the machine's metadata service. That would run a job under the
machine's identity without anyone having asked for it, so each cloud's function here refuses first.
"""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import obstore
from obstore.exceptions import BaseError

from dxm._errors import InputError

#: A cloud's environment variables and their values.
Settings = tuple[tuple[str, str], ...]

WITH_SECRET = re.compile(r"://[^/]*:[^/]*@|^https?://[^/]*@|\?")
TRUE = ("1", "true", "on", "yes", "y")  # as obstore reads a setting
# With all settings of one line, obstore finds the credentials.
S3_SETTINGS = (
    ("AWS_ACCESS_KEY_ID",),
    ("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"),
    ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",),
    ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
)
GOOGLE_SETTINGS = (
    ("GOOGLE_BEARER_TOKEN",),
    ("GOOGLE_SERVICE_ACCOUNT",),
    ("GOOGLE_SERVICE_ACCOUNT_PATH",),
    ("GOOGLE_SERVICE_ACCOUNT_KEY",),
    ("GOOGLE_APPLICATION_CREDENTIALS",),
)
#: For each kind of credential, in obstore's order: the settings that it needs.
AZURE_SETTINGS = (
    ("bearer_token", ("AZURE_STORAGE_TOKEN",)),
    ("access_key", ("AZURE_STORAGE_ACCOUNT_KEY",)),
    ("access_key", ("AZURE_STORAGE_ACCESS_KEY",)),
    ("workload_identity", ("AZURE_CLIENT_ID", "AZURE_TENANT_ID", "AZURE_FEDERATED_TOKEN_FILE")),
    ("client_secret", ("AZURE_CLIENT_ID", "AZURE_TENANT_ID", "AZURE_CLIENT_SECRET")),
    ("sas_token", ("AZURE_STORAGE_SAS_KEY",)),
    ("sas_token", ("AZURE_STORAGE_SAS_TOKEN",)),
)
#: obstore's names for the parts of a connection string, which it doesn't read itself.
CONNECTION_PARTS = {
    "AccountName": "account_name",
    "AccountKey": "account_key",
    "SharedAccessSignature": "sas_key",
    "BlobEndpoint": "endpoint",
}


class Cloud(NamedTuple):
    #: How its environment variables start, and how a message names them.
    prefix: str | tuple[str, ...]
    variables: str
    #: From those variables to obstore's options.
    credentials: Callable[[Settings], dict[str, Any]]


@lru_cache(maxsize=256)
def cloud_of(url: str) -> Cloud:
    """obstore also knows the clouds by their hosts, as in https://BUCKET.s3.REGION.amazonaws.com."""
    if WITH_SECRET.search(url):  # stores record the URLs of their inputs, and messages show them
        raise InputError(
            "A store's URL may hold neither a password nor a query after a ?, such as a signature. "
            "Give the credentials in the environment, as in AZURE_STORAGE_SAS_TOKEN."
        )
    try:
        scheme = obstore.parse_scheme(url)
    except (BaseError, ValueError):
        scheme = None
    if scheme not in CLOUDS:
        raise InputError(f"{url} is not a usable URL. A store's starts with s3://, gs:// or az://.")
    return CLOUDS[scheme]


def _has_any(given: Mapping[str, str], lines: Sequence[Sequence[str]]) -> bool:
    return any(all(map(given.get, names)) for names in lines)


def _is_on(given: Mapping[str, str], name: str) -> bool:
    return given.get(name, "").lower() in TRUE


@lru_cache(maxsize=4)
def _for_s3(settings: Settings) -> dict[str, Any]:
    """Those that boto3 finds, as in a profile, unless obstore can use the environment's."""
    given = dict(settings)
    if _is_on(given, "AWS_SKIP_SIGNATURE") or _has_any(given, S3_SETTINGS):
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


def _for_google(settings: Settings) -> dict[str, Any]:
    """Those of the environment, or else the ones that gcloud has saved."""
    given = dict(settings)
    is_told_to_ask = bool(given.get("GCE_METADATA_HOST"))
    if _is_on(given, "GOOGLE_SKIP_SIGNATURE") or _has_any(given, GOOGLE_SETTINGS) or is_told_to_ask:
        return {}
    home = os.environ.get("APPDATA", "") if os.name == "nt" else os.path.expanduser("~/.config")
    folder = os.environ.get("CLOUDSDK_CONFIG") or Path(home, "gcloud")
    saved = Path(folder, "application_default_credentials.json")
    if not saved.is_file():
        raise InputError(
            "There are no credentials for Google Cloud Storage. Set GOOGLE_APPLICATION_CREDENTIALS "
            "to a key file, or run `gcloud auth application-default login`. For the account of a "
            "machine or a pod, set GCE_METADATA_HOST=metadata.google.internal."
        )
    return {"application_credentials": str(saved)}


def _for_azure(settings: Settings) -> dict[str, Any]:
    """The kind of credential is named, so that obstore can't go on to another."""
    given = dict(settings)
    if text := given.get("AZURE_STORAGE_CONNECTION_STRING"):
        return _from_connection_string(text)
    is_named = given.get("AZURE_CREDENTIAL_TYPE", "").lower() not in ("", "auto")
    is_emulated = _is_on(given, "AZURE_STORAGE_USE_EMULATOR")
    if is_named or is_emulated or _is_on(given, "AZURE_SKIP_SIGNATURE"):
        return {}
    for kind, names in AZURE_SETTINGS:
        if all(map(given.get, names)):
            return {"credential_type": kind}
    if _is_on(given, "AZURE_USE_AZURE_CLI"):
        return {"credential_type": "azure_cli"}
    raise InputError(
        "There are no credentials for Azure. Set AZURE_STORAGE_CONNECTION_STRING, or "
        "AZURE_STORAGE_ACCOUNT_NAME with AZURE_STORAGE_ACCOUNT_KEY or AZURE_USE_AZURE_CLI=true. "
        "For the identity of a machine, set AZURE_CREDENTIAL_TYPE=managed_identity."
    )


def _from_connection_string(text: str) -> dict[str, Any]:
    parts = dict(re.findall(r"(\w+)=([^;]+)", text))
    options = {name: parts[part] for part, name in CONNECTION_PARTS.items() if part in parts}
    if "account_key" not in options and "sas_key" not in options:
        raise InputError(
            "AZURE_STORAGE_CONNECTION_STRING has neither AccountKey nor SharedAccessSignature. "
            "Copy it again from the storage account's access keys."
        )
    if "endpoint" not in options and {"AccountName", "EndpointSuffix"} <= set(parts):
        options["endpoint"] = f"https://{parts['AccountName']}.blob.{parts['EndpointSuffix']}"
    if "account_name" not in options and "endpoint" in options:  # which a signature's string omits
        options["account_name"] = options["endpoint"].partition("://")[2].partition(".")[0]
    return options | {"credential_type": "access_key" if "account_key" in options else "sas_token"}


#: By obstore's names for them.
CLOUDS: dict[str | None, Cloud] = {
    "s3": Cloud("AWS_", "AWS_*", _for_s3),
    "gcs": Cloud(("GOOGLE_", "GCE_"), "GOOGLE_*", _for_google),
    "azure": Cloud(("AZURE_", "AZURITE_"), "AZURE_*", _for_azure),
    "http": Cloud("AWS_", "AWS_*", lambda settings: {}),  # a plain server can only be read
}


def reason_for(error: BaseException) -> str:
    """A server's refusals are XML, of which only the message is of use."""
    refusal = re.search("<Message>(.+?)</Message>", str(error), re.DOTALL)
    text = refusal[1] if refusal else str(error)
    return text.partition("\n")[0].rstrip(".")
