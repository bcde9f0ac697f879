"""Where the page listens, and the address at which a browser finds it."""

import logging
import socket
from dataclasses import dataclass
from urllib.parse import urlsplit

from lira_pl.errors import LiraError

log = logging.getLogger(__name__)

_LOOPBACK, _EVERY_INTERFACE = "127.0.0.1", "0.0.0.0"
_OWN_NAMES = (_LOOPBACK, "localhost")
_PORT = "{port}"
_USUAL_PORTS = {"http": 80, "https": 443}
OPTION = "--public-url (in Python, public_url)"


@dataclass(frozen=True)
class Address:
    """Loopback, unless `public_url` names the address of a proxy or of a mapped port."""

    port: int = 0  # Any that is free.
    public_url: str | None = None  # It may have {port} in it.

    def __post_init__(self) -> None:
        if not isinstance(self.port, int) or not 0 <= self.port < 2**16:
            raise LiraError(f"The port is {self.port!r}. Give a whole number under 65536.")
        if self.public_url is None:
            return
        if not _origin(url := self.url(port=1)) or set(url) & set("?#{} "):
            raise LiraError(
                f"{OPTION} is {self.public_url!r}. Give the whole address that leads your browser "
                "to the page's port, such as https://hub.example.org/user/ann/proxy/{port}/ or "
                "http://localhost:8000."
            )
        if not (self._wanted_port or _PORT in self.public_url):
            raise LiraError(
                f"It is unclear which port {self.public_url} leads to. Write {_PORT} in place of "
                "the port's number, or give --port too."
            )

    def url(self, port: int) -> str:
        """With no final slash. `port` is the one that is listened on."""
        url = f"http://{_LOOPBACK}:{_PORT}" if self.public_url is None else str(self.public_url)
        return url.replace(_PORT, str(port)).rstrip("/")

    def listen(self) -> socket.socket:
        host, port = _LOOPBACK if self._is_local else _EVERY_INTERFACE, self._wanted_port
        try:
            listening = socket.create_server((host, port))
        except OSError as error:
            raise LiraError(
                f"Could not listen on port {port}: {error.strerror}. Choose another --port."
            ) from error
        if not self._is_local:
            log.warning("The page listens on every network interface. Keep its link to yourself.")
        return listening

    def admits(self, port: int, host: str, origin: str | None) -> bool:
        """Whether a request with these headers is the page's own.

        A proxy may put a loopback name in either header, and SSH may forward to any port.
        """
        public, asked = _origin(self.url(port)), _origin(f"http://{host}")
        if not (public and asked and asked[1] in (*_OWN_NAMES, public[1])):
            return False
        is_forwarded = asked[1] in _OWN_NAMES and origin in (f"http://{host}", f"https://{host}")
        return origin is None or is_forwarded or _origin(origin) == public

    @property
    def _is_local(self) -> bool:
        """A proxy that takes the port in a name or a path, as JupyterHub does, runs beside us."""
        return self.public_url is None or _PORT in self.public_url.replace(f":{_PORT}", "")

    @property
    def _wanted_port(self) -> int:
        """An address with no path is taken to lead to the port that it has itself."""
        url = urlsplit(self.url(port=0))
        return self.port or (0 if url.path or self._is_local else url.port or 0)


def _origin(url: str) -> tuple[str, str, int] | None:
    """The scheme, host name and port, as RFC 6454 compares them. None if it is no web address."""
    try:
        parts = urlsplit(url)
        name, usual = (parts.hostname or "").encode("idna").decode(), _USUAL_PORTS[parts.scheme]
        return (parts.scheme, name, parts.port or usual) if name else None
    except (ValueError, KeyError):
        return None
