"""Who may ask: by which host names, and with which token."""

import hmac
import ipaddress
import re
import socket
from collections.abc import Iterable
from dataclasses import dataclass, field

from dxm._errors import InputError

HOST_HEADER = re.compile(r"(?:\[(?P<address>[0-9a-f:.]+)\]|(?P<name>[\w.-]+))(?::\d*)?", re.ASCII)
TOKEN = re.compile(r"[!-~]+")


@dataclass(frozen=True)
class Access:
    is_loopback: bool
    names: frozenset[str]
    token: str | None = field(repr=False)

    @classmethod
    def of(
        cls, host: str, address: str, token: str | None, no_token: bool, allowed: Iterable[str]
    ) -> "Access":
        """For a server that was told to listen on ``host``, which is at ``address``."""
        token = (token or "").strip() or None  # a Secret made from a file ends with a newline
        if token and not TOKEN.fullmatch(token):
            raise InputError("The token may hold only ASCII letters, digits and punctuation.")
        if token and no_token:
            raise InputError("A token is set, and so is --no-token. Choose one of them.")
        is_loopback = ipaddress.ip_address(address).is_loopback
        if not (is_loopback or token or no_token):
            raise InputError(
                f"Other machines can reach {host}. Set DXM_TOKEN to a secret that visitors must "
                "give, or pass --no-token to show the collection to all of them."
            )
        names = {"localhost", host.lower(), *map(_allowed_name, allowed)}
        if not is_loopback:
            names.add(socket.gethostname().lower())
        return cls(is_loopback, frozenset(names), token)

    def knows(self, host_header: str) -> bool:
        """A foreign site can point its own name at this server, and then read its answers."""
        if self.token and not self.is_loopback:
            return True  # it has names that it can't know of, and such a site lacks the token
        name = _name_in(host_header)
        if name in self.names:
            return True
        try:
            address = ipaddress.ip_address(name or "")
        except ValueError:
            return False
        return address.is_loopback or not self.is_loopback

    def admits(self, authorization: str) -> bool:
        if self.token is None:
            return True
        scheme, _, given = authorization.partition(" ")
        is_right = hmac.compare_digest(given.strip().encode(), self.token.encode())
        return is_right and scheme.lower() == "bearer"


def _name_in(host_header: str) -> str | None:
    parts = HOST_HEADER.fullmatch(host_header.lower())
    return (parts["address"] or parts["name"]) if parts else None


def _allowed_name(text: str) -> str:
    name = _name_in(text)
    if name is None:
        raise InputError(f"--allow-host takes a name such as photos.example.org, not {text!r}.")
    return name
