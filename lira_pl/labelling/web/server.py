"""Serving the page to the browser that has its link, and to nobody else."""

import asyncio
import io
import secrets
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
from lira_pl.labelling.web.address import OPTION, Address
from lira_pl.labelling.web.page import NeedsConsentError, Page

_STATIC = Path(__file__).parent / "static"
_TYPES = {".js": "text/javascript", ".css": "text/css"}  # Windows may know them by other types.
_SMALL, _LARGE = 448, 2048  # The long sides of the images that are sent.
_READS = ("version", "why", "counts")
_CHANGES = (
    *("screen", "round", "browse", "search", "moves", "answers", "reverse"),
    *("add", "rename", "merge", "delete", "audit", "end-audit", "finish"),
)
_ARGUMENTS = TypeAdapter(dict[str, Any])
_POLICY = "default-src 'self'; img-src 'self' data:"
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Lira": "page",  # By this the page tells our replies from a proxy's own.
}
_LONGEST_HEADER = 2**16  # A notebook's or a proxy's cookies come here too.
_OTHER_SITE = (
    "Only the labelling page itself may ask this. If you reach it through a proxy or from another "
    f"machine, name the address that your browser uses with {OPTION}."
)
_OTHER_TOKEN = (
    "The page has been started again, or this link is incomplete. Every saved answer is safe. Go "
    "on in the link that `lira label` last printed, or in the cell that last called show()."
)

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class Server:
    """It runs in a thread of its own, and shows `progress` until it is given a labeller to `serve`.

    The token is a part of every path. A cookie would be sent to this machine's other ports, and
    withheld from a notebook's frame. No site can frame the page without knowing the token, so
    `in_frame` allows any: a notebook's own address is unknown, and may be an editor's.
    """

    def __init__(self, port: int = 0, public_url: str | None = None, in_frame: bool = False):
        self.address = Address(port, public_url)
        self._socket = self.address.listen()
        self.port: int = self._socket.getsockname()[1]
        self._token, self._tickets = secrets.token_urlsafe(24), set[str]()
        self.link = f"{self.address.url(self.port)}/{self._token}/"
        policy = _POLICY if in_frame else f"{_POLICY}; frame-ancestors 'none'"
        self._headers = _HEADERS | {"Content-Security-Policy": policy}
        self._state: dict[str, Any] = {"stage": "Reading the pile and loading the backbone"}
        self._page: Page | None = None
        self._loop, self._stop = asyncio.new_event_loop(), asyncio.Event()
        self._thread = threading.Thread(
            target=self._loop.run_until_complete, args=[self._run()], daemon=True
        )

    def one_time_link(self) -> str:
        """For a browser's command line, which the other users of a machine can read."""
        self._tickets.add(ticket := secrets.token_urlsafe(24))
        return f"{self.address.url(self.port)}/{ticket}/"

    def progress(self, stage: str, done: int, total: int) -> None:
        self._state = {"stage": stage, "done": done, "total": total}

    def serve(self, labeller: Labeller, sort_into: Path | None = None, copy: bool = True) -> None:
        folder = sort_into or labeller.out.absolute() / "sorted"  # A notebook may change directory.
        self._page = Page(labeller, str(folder), copy)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()
        self._loop.close()

    async def _run(self) -> None:
        app = web.Application(middlewares=[self._guard])
        app.on_response_prepare.append(self._add_headers)
        base = "/{base:.+}"  # The token, after a proxy's prefix if that has not been taken off.
        app.add_routes(
            [
                web.get(base + "/", self._static),
                web.get(base + "/static/{name}", self._static),
                web.get(base + r"/image/{id:\d{1,12}}", self._image),
                web.get(base + "/download/{name}", self._download),
                web.get(base + "/api/progress", self._progress),
                web.get(base + "/api/{name:" + "|".join(_READS) + "}", self._api),
                web.post(base + "/api/{name:" + "|".join(_CHANGES) + "}", self._api),
            ]
        )
        runner = web.AppRunner(
            app, access_log=None, shutdown_timeout=1, max_field_size=_LONGEST_HEADER
        )
        await runner.setup()
        await web.SockSite(runner, self._socket).start()
        await self._stop.wait()
        await runner.cleanup()
        await self._loop.shutdown_default_executor()

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        host, origin = request.headers.get("Host", ""), request.headers.get("Origin")
        if request.match_info.handler == self._static and "name" in request.match_info:
            origin = None  # The scripts must load, to show why all else is refused.
        if not self.address.admits(self.port, host, origin):
            raise web.HTTPForbidden(text=_OTHER_SITE)
        parts, token = request.path.split("/"), self._token.encode()
        if ticket := self._tickets.intersection(parts):
            self._tickets -= ticket
            raise web.HTTPFound(f"../{self._token}/")
        if not any(secrets.compare_digest(one.encode(errors="replace"), token) for one in parts):
            raise web.HTTPForbidden(text=_OTHER_TOKEN)
        try:
            return await handler(request)
        except (LiraError, OSError) as error:
            return web.Response(
                status=400, body=str(error).encode(errors="replace"), content_type="text/plain"
            )

    async def _add_headers(self, _: web.Request, response: web.StreamResponse) -> None:
        for name, value in self._headers.items():
            response.headers.setdefault(name, value)

    async def _static(self, request: web.Request) -> web.StreamResponse:
        files = {file.name: file for file in _STATIC.iterdir()}
        if not (file := files.get(request.match_info.get("name", "index.html"))):
            raise web.HTTPNotFound
        return web.Response(
            text=file.read_text("utf-8"), content_type=_TYPES.get(file.suffix, "text/html")
        )

    async def _progress(self, _: web.Request) -> web.StreamResponse:
        """Its own address, since a tab's other requests queue behind one that waits for images."""
        ready = self._page and {"ready": True, "reading": self._page.work.intake.doing}
        return web.json_response(ready or self._state)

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
        """The pixels that the model saw, by the image's id. No request names a file."""
        picture = self._ready().picture(int(request.match_info["id"]))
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
        headers = {"Content-Disposition": f"attachment; filename={name}"}
        return web.FileResponse(self._ready().labeller.out / name, headers=headers)

    def _ready(self) -> Page:
        if not self._page:
            raise web.HTTPServiceUnavailable(text="The images are still being encoded.")
        return self._page


def _jpeg(picture: Picture, side: int) -> bytes:
    jpeg = io.BytesIO()
    picture.thumbnail(side).save(jpeg, "JPEG", quality=92, subsampling=0, comment=b"")
    return jpeg.getvalue()
