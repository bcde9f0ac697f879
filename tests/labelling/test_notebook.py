"""The page in a notebook's cell, and behind the proxies of remote machines."""

import re
import shutil
import socket
import ssl
import subprocess
import threading
from contextlib import ExitStack, closing
from dataclasses import replace
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from jupyter_client.manager import start_new_kernel
from playwright.sync_api import expect

from lira_pl import LiraError
from lira_pl.labelling.web.address import Address
from lira_pl.labelling.web.server import Server
from tests.labelling.test_page import CLOCK, MARKUP, browser  # noqa: F401
from tests.labelling.test_server import answer, api, ask, tab


class Proxy(BaseHTTPRequestHandler):
    """Serves a notebook at /, and hands all else to the one port that its test has named."""

    def do_GET(self):
        site, headers = self.server, dict(self.headers)
        if self.path == "/":
            return self.reply(200, [("Content-Type", "text/html")], site.notebook.encode())
        body = self.rfile.read(int(headers.get("Content-Length", 0)))
        headers |= {name: value for name, value in site.rewritten.items() if name in headers}
        try:
            with closing(HTTPConnection("127.0.0.1", site.port)) as page:
                page.request(self.command, self.path.removeprefix(site.prefix), body, headers)
                response = page.getresponse()
                return self.reply(response.status, response.getheaders(), response.read())
        except ConnectionError:
            return self.reply(502, [("Content-Type", "text/html")], b"<h1>Bad gateway</h1>")

    do_POST = do_GET

    def reply(self, status, headers, body):
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def proxy():
    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as site:
        site.prefix, site.rewritten, site.notebook = "", {}, ""

        def start(is_secure=False):
            if is_secure:
                site.socket = _tls().wrap_socket(site.socket, server_side=True)
            threading.Thread(target=site.serve_forever, args=[0.02], daemon=True).start()
            stack.callback(site.shutdown)
            return site

        with ExitStack() as stack:
            yield start


def _tls():
    if not shutil.which("openssl"):
        pytest.skip("There is no openssl on the PATH.")
    make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    subprocess.run(["openssl", *f"{make} -keyout key -out cert".split()], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert", "key")
    return context


@pytest.fixture
def page(browser):  # noqa: F811
    faults, size = [], {"width": 1100, "height": 900}
    with browser.new_context(viewport=size, ignore_https_errors=True) as context:
        context.add_init_script(CLOCK)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        yield page
    assert not faults


def shown(labeller, capsys, **options):
    """Where there are no cells, the link is printed."""
    labeller.show(**options)
    return re.findall(r"http\S+", capsys.readouterr().out)[-1]


def answer_first_image(page, frame):
    expect(frame.locator(".card img").first).not_to_have_js_property("naturalWidth", 0)
    frame.locator("#skip").click()  # A button must bring the keys into a frame too.
    page.keyboard.press("1")
    expect(frame.locator(".badge.saved")).to_have_count(2)


@pytest.fixture
def run(truth):
    """Runs a cell in a real kernel, and returns what it displays and updates."""
    kernel, client = start_new_kernel(startup_timeout=300, cwd=Path.cwd())

    def run(code):
        messages = []
        reply = client.execute_interactive(code, output_hook=messages.append, timeout=600)
        assert reply["content"]["status"] == "ok", reply["content"]
        return [one["content"]["data"] for one in messages if "data" in one["content"]]

    yield run
    client.stop_channels()
    kernel.shutdown_kernel(now=True)


def test_a_cell_of_a_real_kernel(run, page, proxy, vit):
    root, site = str(Path(__file__).parents[2]), proxy()
    make = f"labeller = Labeller('pile', ['blue', 'green', 'red'], out='work', backbone={str(vit)!r})"  # fmt: skip
    run(f"import sys; sys.path.insert(0, {root!r})\nfrom lira_pl import Labeller\n{make}")
    [first], [second] = run("labeller.show()"), run("labeller.show(); 'not the last line';")
    assert first == second
    site.notebook = first["text/html"]
    # Another site than 127.0.0.1, whose frames a private window denies any storage.
    page.add_init_script("Object.defineProperty(window, 'sessionStorage', {get() { throw Error() }})")  # fmt: skip
    page.goto(f"http://localhost:{site.server_port}/")
    frame = page.frame_locator("iframe")
    answer_first_image(page, frame)
    assert "1 of 90 images" in run("labeller.status()")[0]["text/html"]

    run("labeller.label(dict.fromkeys(labeller.suggest(3), 'red'))")
    expect(frame.locator("#tally")).to_contain_text("4 labels")
    page.keyboard.press("Escape")
    run("labeller.start_audit()")
    expect(frame.locator("#audit")).to_contain_text("End")

    *closed, third = run(f"{make}\nlabeller.show()")
    assert ["has closed" in one["text/plain"] for one in closed] == [True, True]
    expect(frame.locator("#lost")).to_contain_text("has stopped")
    link = third["text/plain"].split()[-1]
    assert api(link, "round", tab())["status"]["labels"] == 4
    assert len(run("labeller.close()")) == 1


@pytest.mark.parametrize("kind", ["JupyterHub", "whole path", "Codespaces", "Docker"])
def test_the_page_behind_a_proxy(kind, start, page, proxy, capsys):
    site, labeller = proxy(is_secure=kind == "Codespaces"), start()
    outside = f"hub.test:{site.server_port}"
    options = {
        "Codespaces": {"public_url": f"https://name-{{port}}.{outside}"},
        "Docker": {"public_url": f"http://{outside}", "port": _free_port()},
    }.get(kind, {"public_url": f"http://{outside}/user/a%40b/proxy/{{port}}/"})
    with labeller:
        link = shown(labeller, capsys, **options)
        site.port = options.get("port") or int(re.search(r"(?:proxy/|name-)(\d+)", link)[1])
        if kind == "JupyterHub":
            site.prefix = f"/user/a%40b/proxy/{site.port}"
        if kind == "Codespaces":
            inside = f"localhost:{site.port}"
            site.rewritten = {"Host": inside, "Origin": f"https://{inside}"}
        site.notebook = f'<iframe src="{link}" width=1000 height=700></iframe>'
        page.goto(f"{urlsplit(link).scheme}://{outside}/")
        answer_first_image(page, frame := page.frame_locator("iframe"))
        assert labeller.status().labels == 1
    expect(frame.locator("#lost")).to_contain_text("has stopped")


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def test_a_proxy_that_was_not_named_is_told_of_the_option(start, page, proxy, capsys):
    with start() as labeller:
        site, link = proxy(), urlsplit(shown(labeller, capsys))
        site.port, through = link.port, f"http://hub.test:{site.server_port}{link.path}"
        assert "--public-url" in page.goto(through).text()
        site.rewritten = {"Host": link.netloc}  # Now the page loads, and only Origin tells.
        page.goto(through)
        expect(page.locator("#lost")).to_contain_text("--public-url")


def test_enter_confirms_nothing_that_the_notebook_has_scrolled_away(start, page, proxy, capsys):
    with start() as labeller:
        site, link = proxy(), shown(labeller, capsys)
        site.notebook = f'<iframe src="{link}" width=1000 height=720 style="margin: 500px 0">'
        page.goto(f"http://localhost:{site.server_port}/")
        cards = page.frame_locator("iframe").locator(".card")
        expect(cards).to_have_count(10)
        boxes = [card.bounding_box() for card in cards.all()]
        in_view = sum(box["y"] + box["height"] <= 900 for box in boxes)
        assert 0 < in_view < 10
        page.mouse.click(boxes[0]["x"] + 50, boxes[0]["y"] + 50)
        while not labeller.status().labels:  # Until the images have loaded, and been looked at.
            page.frames[1].evaluate("() => { window.secondsLooked += 1; }")
            page.keyboard.press("Enter")
            page.wait_for_timeout(300)
        assert labeller.status().labels == in_view
        expect(cards.last).to_be_in_viewport()


def test_a_port_is_free_again_for_the_cell_that_is_run_again(start, capsys):
    port, earlier = _free_port(), start()
    old = shown(earlier, capsys, port=port)
    with pytest.raises(LiraError, match="whole address"):
        earlier.show(public_url="hub.test")
    assert ask(old).status == 200
    with start() as labeller:
        assert ask(shown(labeller, capsys, port=port)).status == 200
        assert ask(old).status == 403
        assert ask(shown(labeller, capsys)).status == 200
        socket.create_server(("127.0.0.1", port)).close()
    with pytest.raises(LiraError, match="closed"):
        labeller.show()


def test_the_page_asks_before_it_takes_back_what_python_did(start, capsys):
    with start() as labeller:
        link = shown(labeller, capsys)
        labeller.label({"pile/00.png": "red"})
        undo = {"kind": "undo"} | tab(api(link, "round", tab())["revision"])
        assert api(link, "reverse", undo)["question"].startswith("Your Python code made")


def test_the_page_names_python_as_the_one_that_came_first(start, capsys):
    with start() as labeller:
        link = shown(labeller, capsys)
        first = api(link, "round", tab())
        cards, seen = first["found"][:1], first["revision"]
        labeller.label({cards[0]["name"]: "blue"})
        notice = answer(link, cards, "red", revision=seen)["notice"]
        assert notice.startswith("Your Python code has just answered for 1 of")
        refused = ask(link, "api/merge", {"number": 0, "into": 1} | tab(seen))
        assert refused.content.startswith(b"Your Python code has just changed")


def test_python_and_the_page_answer_at_once(start, truth, capsys):
    with start() as labeller:
        link = shown(labeller, capsys)
        cards = api(link, "round", tab())["found"]
        others = [path for path in truth if str(path) not in {card["name"] for card in cards}]
        python = threading.Thread(target=lambda: [labeller.label({one: "red"}) for one in others])
        python.start()
        for card in cards:
            answer(link, [card])
        python.join()
    assert start().status().labels == 90


@pytest.mark.parametrize(
    ("public_url", "host"),
    [
        (None, "127.0.0.1"),
        ("https://hub.test/user/ann/proxy/{port}/", "127.0.0.1"),
        ("http://localhost:8888/proxy/{port}", "127.0.0.1"),
        ("https://name-{port}.hub.test", "127.0.0.1"),
        ("http://hub.test:{port}", "0.0.0.0"),
    ],
)
def test_only_a_direct_address_listens_beyond_loopback(public_url, host):
    with Address(0, public_url).listen() as listening:
        assert listening.getsockname()[0] == host


def test_an_address_with_no_path_gives_its_port():
    with Address(0, f"http://localhost:{(port := _free_port())}/").listen() as listening:
        assert listening.getsockname() == ("0.0.0.0", port)


@pytest.mark.parametrize(
    "public_url",
    ["", "hub.test:80", "/proxy/{port}", "ftp://a:1", "http://a:x", "http://a/{port}?b", "https://a/{PORT}", "https://a", "http://a:1/proxy/2"],
)  # fmt: skip
def test_an_address_that_cannot_work_is_refused(public_url):
    with pytest.raises(LiraError, match=r"\{port\}"):
        Address(0, public_url)


def test_a_public_address_admits_no_other_site_and_still_needs_the_token():
    with Server(public_url="https://Hub.test:443/proxy/{port}") as server:
        link = f"http://127.0.0.1:{server.port}{urlsplit(server.link).path}"
        own = ask(link, Host="hub.test", Origin="https://hub.test", Cookie="a=" + 20_000 * "b")
        assert own.status == 200
        assert "frame-ancestors 'none'" in own.getheader("Content-Security-Policy")
        assert ask(link, f"/proxy/{server.port}/wrong/", Host="hub.test").status == 403
        assert ask(link, Host="other.test").status == 403
        for origin in ("http://hub.test", "https://hub.test:1", "https://a.hub.test", "null"):
            assert ask(link, Host="hub.test", Origin=origin).status == 403


def test_a_status_shows_names_as_text(start, page):
    status = replace(start().status(), searching=[MARKUP, "$1 to $5"])
    page.set_content(status._repr_html_())
    assert page.inner_text("body").split() == str(status).split()
