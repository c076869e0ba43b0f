"""Who may call: anyone with the token, and on loopback no web page from elsewhere."""

import functools
import hmac
import ipaddress
from dataclasses import dataclass
from urllib.parse import urlsplit

from anyshape.errors import Forbidden, Unauthorized
from anyshape_kernels.wording import brief

DOCS_FILES = "/docs/static"
OPEN_PATHS = frozenset({"/", "/healthz", "/readyz", "/docs", "/openapi.json"})


@dataclass(frozen=True)
class Guard:
    token: str | None = None
    loopback: bool = True

    def check(self, path: str, headers: dict[bytes, bytes]) -> None:
        if self.loopback:
            # A page can point its own domain at 127.0.0.1, and any page can post a form here.
            host = headers.get(b"host", b"localhost")
            if not _is_local(host):
                raise Forbidden(f"this server answers only to localhost, not to the Host {_text(host)}")
            origin = headers.get(b"origin")
            if origin is not None and origin.partition(b"://")[2].lower() != host.lower():
                raise Forbidden(f"a page from the Origin {_text(origin)} may not call this server")
        if self.token and path not in OPEN_PATHS and not path.startswith(f"{DOCS_FILES}/"):
            scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer":
                raise Unauthorized("this server needs its token, in the header 'Authorization: Bearer TOKEN'")
            if not hmac.compare_digest(given.strip(), self.token.encode()):
                raise Unauthorized("the bearer token is not this server's")


@functools.lru_cache(maxsize=16)
def _is_local(host: bytes) -> bool:
    try:
        name = urlsplit(f"//{host.decode()}").hostname or ""
        return b"@" not in host and (name == "localhost" or ipaddress.ip_address(name).is_loopback)
    except ValueError:
        return False


def _text(header: bytes) -> str:
    return brief(header.decode(errors="replace"))
