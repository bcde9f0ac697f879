"""The page, in a real Chromium."""

import os
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from lira_pl.labelling.web.server import Server

MARKUP = "<img src=x onerror=alert(1)>"
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("There is no chromium on the PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


class Desk:
    """A person at the page."""

    def __init__(self, page, labeller, truth):
        self.page, self.labeller, self.truth = page, labeller, truth
        self.cards = page.locator(".card")

    def press(self, *keys):
        for key in keys:
            expect(self.page.locator("#grid")).not_to_have_class("waiting")
            self.page.wait_for_function("() => [...document.images].every(one => one.complete)")
            self.page.keyboard.press(key)

    def paths(self):
        return [Path(name) for name in self.cards.evaluate_all("all => all.map(one => one.title)")]

    def expect_saved(self, count):
        expect(self.page.locator(".badge:visible", has_text="Saved")).to_have_count(count)

    def answers(self):
        return {
            Path(r.path): r.predicted for r in self.labeller.results() if r.decision == "labelled"
        }

    def toggle_audit(self, agree=True):
        self.page.evaluate("agree => { window.confirm = () => agree; }", agree)
        self.page.click("#audit")

    def label_round(self):
        labels = self.labeller.status().labels + self.cards.count()
        self.press(
            *(str(self.labeller.classes.index(self.truth[path]) + 1) for path in self.paths()),
            "Enter",
        )
        expect(self.page.locator("#tally")).to_contain_text(f"{labels} labels")


@pytest.fixture
def desk(browser, start, truth):
    faults = []
    with (
        Server() as server,
        browser.new_context(viewport={"width": 1440, "height": 900}) as context,
    ):
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("request", lambda sent: sent.url.startswith(server.link) or faults.append(sent.url))
        server.progress("Encoding the images", 3, 90)
        page.goto(server.link)
        expect(page.locator("#stage")).to_have_text("Encoding the images: 3 of 90")
        server.serve(labeller := start(target_accuracy=0.9))
        expect(page.locator(".card").last).to_be_visible()
        yield Desk(page, labeller, truth)
    assert not faults


def test_a_round_by_keyboard(desk):
    page, paths = desk.page, desk.paths()
    guesses = desk.cards.locator("figcaption .clip").all_inner_texts()
    desk.press("3", "n", "s", "/")
    page.keyboard.type(MARKUP)
    desk.press("Enter")
    desk.expect_saved(4)
    expect(page.locator("#classes")).to_contain_text(MARKUP)
    assert desk.answers() == {paths[0]: "red", paths[1]: None, paths[3]: MARKUP}

    desk.press("z")
    desk.expect_saved(3)
    expect(page.locator("#classes")).not_to_contain_text(MARKUP)
    guesses[3] = desk.cards.nth(3).locator("figcaption .clip").inner_text()
    desk.press("ArrowRight", " ", "ArrowDown", " ", "/")
    page.keyboard.type("gre")
    desk.press("Enter")
    desk.expect_saved(5)
    desk.press("v")
    page.wait_for_function("() => document.querySelector('#large img').naturalWidth === 36")
    desk.press("Escape", "Enter")
    expect(page.locator("#tally")).to_contain_text("9 labels")
    expected = dict(zip(paths, guesses, strict=True)) | {
        paths[0]: "red",
        paths[1]: None,
        paths[4]: "green",
        paths[9]: "green",
    }
    del expected[paths[2]]
    assert desk.answers() == {
        path: None if one == "None of these" else one for path, one in expected.items()
    }
    expect(page.locator("#why figure")).to_have_count(6)
    expect(page.locator("#why .likely")).to_have_count(3)


def test_labelling_browsing_auditing_and_finishing(desk):
    page = desk.page
    while "has been reached" not in page.inner_text("#verdict"):
        desk.label_round()
    expect(page.locator("#verdict")).to_be_visible()

    page.locator("#classes .row", has_text="green").click()
    expect(desk.cards).to_have_count(30)
    first_two = desk.paths()[:2]
    desk.cards.nth(1).click(modifiers=["Shift"])
    desk.press("1")
    expect(page.locator("#classes .row").first).to_have_attribute("title", re.compile("^32 images"))
    assert [desk.answers()[path] for path in first_two] == ["blue", "blue"]
    desk.press("z")
    expect(page.locator("#classes .row").first).to_have_attribute("title", re.compile("^30 images"))
    page.click("#rename")
    page.keyboard.type("lime\n")
    expect(page.locator("#title")).to_have_text("lime")
    desk.truth = {path: name.replace("green", "lime") for path, name in desk.truth.items()}

    desk.toggle_audit()
    expect(desk.cards.first).to_contain_text("Which class?")
    desk.press("Enter")
    expect(page.locator("#toast")).to_contain_text("your own answer")
    while "Certified" not in page.inner_text("#verdict"):
        desk.label_round()

    page.click("#finish")
    page.click("#write")
    with page.expect_download() as download:
        page.click("#downloads a")
    assert Path(download.value.path()).read_bytes() == Path("work/predictions.csv").read_bytes()
    expect(page.locator("#written")).to_contain_text("Certified")
    assert "Certified" in Path("work/summary.txt").read_text()
    assert len(list(Path("work/sorted").glob("*/*"))) == 90
    assert {desk.truth[Path("pile", one.name)] for one in Path("work/sorted/lime").iterdir()} == {
        "lime"
    }

    desk.press("Escape")
    page.locator("#classes .row", has_text="lime").click()
    page.click("#merge")
    page.keyboard.type("red\n")
    expect(page.locator("#subtitle")).to_contain_text("60 images")


def test_an_audit_ends_only_if_the_person_agrees(desk):
    desk.toggle_audit()
    expect(desk.page.locator("#audit")).to_have_text("End the audit")
    for agree in (False, True):
        desk.press("ArrowRight")
        assert desk.labeller.status().certificate
        desk.toggle_audit(agree)
    expect(desk.page.locator("#audit")).to_have_text("Audit")


def test_no_key_reaches_the_round_behind_a_dialog(desk):
    desk.page.click("#finish")
    desk.page.evaluate("() => document.activeElement.blur()")  # As a disabled button does.
    desk.press("1", "Enter", "Escape")
    expect(desk.page.locator("#finishing")).to_be_hidden()
    desk.press("s")
    desk.expect_saved(1)
    assert desk.answers() == {}


def test_enter_in_a_tab_that_is_out_of_date_overrules_no_answer(desk):
    paths, guesses = desk.paths(), desk.cards.locator("figcaption .clip").all_inner_texts()
    desk.labeller.label({paths[0]: "lime"})  # As in another tab.
    desk.labeller.rename_class(guesses[1], "renamed")
    desk.press("Enter")
    expect(desk.page.locator("#classes")).to_contain_text("renamed")
    assert desk.answers()[paths[0]] == "lime"
    assert guesses[1] not in desk.labeller.classes


def test_no_key_confirms_an_unseen_image_or_undoes_in_place_of_redoing(desk):
    desk.press("1")
    desk.expect_saved(1)
    desk.press("Control+Shift+Z")
    desk.cards.last.locator("img").evaluate("image => { image.src = 'image/90'; }")
    desk.press("Enter")
    expect(desk.page.locator("#toast")).to_contain_text("has not loaded")
    desk.press("s")
    desk.expect_saved(2)
    assert list(desk.answers()) == desk.paths()[:1]
