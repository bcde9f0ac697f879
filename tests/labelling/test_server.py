import json
import re
import subprocess
import threading
import time
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import pytest

from lira_pl import LiraError
from lira_pl.labelling.learning.learner import Learner
from lira_pl.labelling.web import page
from lira_pl.labelling.web.server import Server
from tests.helpers import LIRA


def ask(link, path="", content=None, **headers):
    address = urlsplit(link)
    connection = HTTPConnection(address.netloc, timeout=60)
    target = path if path.startswith("/") else address.path + path
    body = None if content is None else json.dumps(content)
    connection.request("POST" if body else "GET", target, body, headers)
    with connection.getresponse() as response:
        response.content = response.read()
    connection.close()
    return response


def api(link, name, content=None):
    response = ask(link, f"api/{name}", content)
    assert response.status == 200, response.content
    return json.loads(response.content)


def tab(revision=0, name="one", **more):
    return {"tab": {"id": name, "revision": revision, **more}}


def answer(link, cards, name="red", **whose):
    rows = [card["id"] for card in cards]
    return api(link, "answers", {"answers": dict.fromkeys(rows, name), **tab(shown=rows, **whose)})


@pytest.fixture
def server(start):
    with Server() as server:
        server.serve(start())
        yield server


def test_only_the_page_itself_is_answered(server):
    link, own = server.link, urlsplit(server.link).netloc
    assert own.startswith("127.0.0.1:")
    assert ask(link, Origin=f"http://{own}").status == ask(link, Host="localhost:9").status == 200
    assert "default-src 'self'" in ask(link).getheader("Content-Security-Policy")
    before = Path("work/journal.jsonl").read_bytes()
    for path in ("/", "/wrong/", "/wrong/image/0", "/%ff/api/version", "/api/version"):
        assert ask(link, path).status == 403
    for header in (
        {"Host": "evil.example"},
        {"Host": "localhost.evil.example:80"},
        {"Origin": "http://evil.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
    ):
        assert ask(link, "api/add", {"name": "x", **tab()}, **header).status == 403
    assert Path("work/journal.jsonl").read_bytes() == before


def test_only_the_piles_images_and_the_results_are_served(server):
    assert ask(server.link, "image/89").content.startswith(b"\xff\xd8")
    for path in (
        "image/90",
        "image/-1",
        "image/..%2F..%2Fwork",
        "static/..%2Fserver.py",
        "download/journal.jsonl",
        "download/..%2Fpile%2F00.png",
        "api/_fit",
        "api/reverse",
        "api/why?id=x",
    ):
        assert 400 <= ask(server.link, path).status < 500
    for content in (
        [],
        {"answers": {0: 1}},
        {"answers": {0: 3}, **tab()},
        {"answers": {90: 1}, **tab()},
    ):
        assert ask(server.link, "api/answers", content).status == 400


def test_the_browsers_link_works_once(server):
    link = server.one_time_link()
    assert urljoin(link, ask(link).getheader("Location")) == server.link
    assert ask(link).status == 403


def test_a_port_in_use_is_named(server):
    with pytest.raises(LiraError, match="another --port"):
        Server(urlsplit(server.link).port)


def test_answers_and_rounds_go_on_during_a_slow_refit(server, monkeypatch):
    release, assess = threading.Event(), Learner.assess
    monkeypatch.setattr(
        Learner, "assess", lambda *given, **named: release.wait(60) and assess(*given, **named)
    )
    monkeypatch.setattr(page, "_PATIENCE", 0.01)
    first = api(server.link, "round", tab())["found"]
    answer(server.link, first)
    second = api(server.link, "round", tab())
    assert not second["fresh"]
    assert len({card["id"] for card in first + second["found"]}) == 20
    assert [card["answer"] for card in answer(server.link, second["found"])["cards"]] == [2] * 10
    release.set()
    while not (overview := api(server.link, "screen", {"refit": True, **tab()}))["fresh"]:
        pass
    assert overview["status"]["labels"] == 20


def test_a_change_to_the_whole_pile_needs_a_tab_that_has_seen_the_last_one(server):
    link, merge = server.link, {"number": 0, "into": 1}
    first = api(link, "round", tab())
    latest = answer(link, first["found"][:1])
    refused = ask(link, "api/merge", merge | tab(first["revision"], "two"))
    assert b"Another tab has just changed" in refused.content
    assert len(api(link, "merge", merge | tab(latest["revision"], "two"))["classes"]) == 2
    undo = {"kind": "undo"}
    question = api(link, "reverse", undo | tab(latest["revision"]))["question"]
    assert "the merging of “blue” into “green”" in question
    assert len(api(link, "reverse", undo | tab(agreed=question))["classes"]) == 3


def test_a_new_tab_does_not_reach_past_another_to_an_earlier_runs_answers(start):
    labeller = start()
    labeller.label({"pile/00.png": "blue"})
    with Server() as server:
        server.serve(labeller)
        link, undo = server.link, {"kind": "undo"}
        latest = answer(link, api(link, "round", tab())["found"][:2])["revision"]
        assert "2 answers" in api(link, "reverse", undo | tab(latest, "two"))["question"]
        assert api(link, "reverse", undo | tab(latest))["notice"] == "Took back 2 answers."
        assert "00.png" in api(link, "reverse", undo | tab(latest, "two"))["notice"]


def test_the_command_keeps_every_acknowledged_answer_when_it_is_killed(start, vit):
    command = [
        *LIRA,
        *f"label pile --classes blue green red --out work --backbone {vit} --no-browser".split(),
        *("--public-url", "http://127.0.0.1:{port}/proxy/{port}"),
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            link = re.search(r"http\S+", process.stdout.readline())[0]
            assert "/proxy/" in link
            while not api(link, "progress").get("ready"):
                time.sleep(0.1)
            answer(link, api(link, "round", tab())["found"])
        finally:
            process.kill()
    assert start().status().labels == 10
