"""Serving the page to this machine's browser, and to nobody else."""

import asyncio
import io
import secrets
import socket
import threading
from collections.abc import Awaitable, Callable
from json import JSONDecodeError
from pathlib import Path
from typing import Any, Self

from aiohttp import web
from pydantic import TypeAdapter, ValidationError, validate_call

from lira_pl.errors import LiraError, UnreadableImageError
from lira_pl.images.picture import Picture
from lira_pl.labelling.finishing import FILES
from lira_pl.labelling.labeller import Labeller
from lira_pl.labelling.web.page import NeedsConsentError, Page

_LOOPBACK, _OWN_NAMES = "127.0.0.1", ("127.0.0.1", "localhost")
_STATIC = Path(__file__).parent / "static"
_TYPES = {".js": "text/javascript", ".css": "text/css"}  # Windows may know them by other types.
_SMALL, _LARGE = 448, 2048  # The long sides of the images that are sent.
_READS = ("version", "why")
_CHANGES = (
    *("screen", "round", "browse", "moves", "answers", "reverse"),
    *("add", "rename", "merge", "delete", "audit", "end-audit", "finish"),
)
_ARGUMENTS = TypeAdapter(dict[str, Any])
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class Server:
    """It runs in a thread of its own, and shows `progress` until it is given a labeller to `serve`.

    The token is the first part of every path. A cookie would be sent to this machine's other ports.
    """

    def __init__(self, port: int = 0):
        try:
            self._socket = socket.create_server((_LOOPBACK, port))
        except OSError as error:
            raise LiraError(
                f"Could not listen on port {port}: {error.strerror}. Choose another --port."
            ) from error
        self._token, self._tickets = secrets.token_urlsafe(24), set[str]()
        self._address = f"http://{_LOOPBACK}:{self._socket.getsockname()[1]}"
        self.link = f"{self._address}/{self._token}/"
        self._state: dict[str, Any] = {"stage": "Reading the pile and loading the backbone"}
        self._page: Page | None = None
        self._loop, self._stop = asyncio.new_event_loop(), asyncio.Event()
        self._thread = threading.Thread(
            target=self._loop.run_until_complete, args=[self._run()], daemon=True
        )

    def one_time_link(self) -> str:
        """For a browser's command line, which the other users of a machine can read."""
        self._tickets.add(ticket := secrets.token_urlsafe(24))
        return f"{self._address}/{ticket}/"

    def progress(self, stage: str, done: int, total: int) -> None:
        self._state = {"stage": stage, "done": done, "total": total}

    def serve(self, labeller: Labeller, sort_into: Path | None = None, copy: bool = True) -> None:
        self._page = Page(labeller, str(sort_into or labeller.out / "sorted"), copy)
        self._state = {"ready": True}

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()
        self._loop.close()

    async def _run(self) -> None:
        app = web.Application(middlewares=[self._guard])
        app.add_routes(
            [
                web.get("/{token}/", self._static),
                web.get("/{token}/static/{name}", self._static),
                web.get(r"/{token}/image/{row:\d{1,12}}", self._image),
                web.get("/{token}/download/{name}", self._download),
                web.get("/{token}/api/progress", self._progress),
                web.get("/{token}/api/{name:" + "|".join(_READS) + "}", self._api),
                web.post("/{token}/api/{name:" + "|".join(_CHANGES) + "}", self._api),
            ]
        )
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        await web.SockSite(runner, self._socket).start()
        await self._stop.wait()
        await runner.cleanup()
        await self._loop.shutdown_default_executor()

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Any port is allowed in the host, since SSH may forward the page to another."""
        host, token = request.headers.get("Host", ""), request.path[1:].partition("/")[0]
        own_origin = f"http://{host}"
        if (
            host.rsplit(":", 1)[0] not in _OWN_NAMES
            or request.headers.get("Origin", own_origin) != own_origin
        ):
            raise web.HTTPForbidden(text="Only the labelling page itself may ask this.")
        if token in self._tickets:
            self._tickets.remove(token)
            raise web.HTTPFound(f"/{self._token}/")
        if not secrets.compare_digest(token.encode(errors="replace"), self._token.encode()):
            raise web.HTTPForbidden(text="Open the link that `lira label` printed.")
        try:
            response = await handler(request)
        except (LiraError, OSError) as error:
            response = web.Response(
                status=400, body=str(error).encode(errors="replace"), content_type="text/plain"
            )
        response.headers.update(_HEADERS)
        return response

    async def _static(self, request: web.Request) -> web.StreamResponse:
        files = {file.name: file for file in _STATIC.iterdir()}
        if not (file := files.get(request.match_info.get("name", "index.html"))):
            raise web.HTTPNotFound
        return web.Response(
            text=file.read_text("utf-8"), content_type=_TYPES.get(file.suffix, "text/html")
        )

    async def _progress(self, _: web.Request) -> web.StreamResponse:
        return web.json_response(self._state)

    async def _api(self, request: web.Request) -> web.StreamResponse:
        answer = validate_call(getattr(self._ready(), request.match_info["name"].replace("-", "_")))
        try:
            arguments = await request.json() if request.method == "POST" else dict(request.query)
            return web.json_response(await answer(**_ARGUMENTS.validate_python(arguments)))
        except NeedsConsentError as question:
            return web.json_response({"question": str(question)})
        except (ValidationError, JSONDecodeError) as error:
            raise web.HTTPBadRequest(text="That request is not one of the page's.") from error

    async def _image(self, request: web.Request) -> web.StreamResponse:
        """The pixels that the model saw, by row. No request names a file."""
        page = self._ready()
        picture = page.pile.pictures[page.checked(int(request.match_info["row"]))]
        try:
            jpeg = await asyncio.to_thread(
                _jpeg, picture, _LARGE if "large" in request.query else _SMALL
            )
        except UnreadableImageError as error:
            raise web.HTTPNotFound(text=str(error)) from error
        headers = {"Cache-Control": "private, max-age=3600"}
        return web.Response(body=jpeg, content_type="image/jpeg", headers=headers)

    async def _download(self, request: web.Request) -> web.StreamResponse:
        if (name := request.match_info["name"]) not in FILES:
            raise web.HTTPNotFound
        headers = {
            "Content-Disposition": f"attachment; filename={name}",
            "Cache-Control": "no-store",
        }
        return web.FileResponse(self._ready().labeller.out / name, headers=headers)

    def _ready(self) -> Page:
        if not self._page:
            raise web.HTTPServiceUnavailable(text="The images are still being encoded.")
        return self._page


def _jpeg(picture: Picture, side: int) -> bytes:
    jpeg = io.BytesIO()
    picture.thumbnail(side).save(jpeg, "JPEG", quality=92, subsampling=0, comment=b"")
    return jpeg.getvalue()
