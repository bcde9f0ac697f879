"""The page, in a real Chromium."""

import os
import shutil
import threading
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from lira_pl.labelling.pile import Pile
from lira_pl.labelling.web.server import Server
from tests.labelling.test_labeller import answer, labelled

MARKUP = "<img src=x onerror=alert(1)>"
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP *.test 127.0.0.1",
]

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("There is no chromium on the PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


class Tab:
    """A person at the page."""

    def __init__(self, page, labeller, truth):
        self.page, self.labeller, self.truth = page, labeller, truth
        self.cards, self.toast = page.locator(".card"), page.locator("#toast")

    def settle(self):
        self.page.wait_for_function(
            """() => document.querySelector('#working').hidden && document.querySelector('.card')
            && [...document.querySelectorAll('.card:nth-child(-n + 10) img')]
                .every(one => one.complete || !one.checkVisibility())"""
        )

    def press(self, *keys):
        for key in keys:
            self.settle()
            self.page.keyboard.press(key)

    def look_and_confirm(self):
        self.settle()
        self.page.evaluate("() => new Promise(requestAnimationFrame)")  # Scrolling is over.
        self.page.evaluate("() => { window.secondsLooked += 1; }")
        self.page.keyboard.press("Enter")

    def search(self, text):
        self.press("/")
        self.page.keyboard.type(text + "\n")

    def browse(self, name):
        self.settle()
        self.page.locator("#classes .row", has_text=name).click()
        expect(self.page.locator("#title")).to_have_text(name)

    def reply(self, button):
        self.page.locator("#question button", has_text=button).click()

    def paths(self):
        return [Path(name) for name in self.cards.evaluate_all("all => all.map(one => one.title)")]

    def shown(self):
        names = self.cards.locator("figcaption .name").all_text_contents()
        return dict(zip(self.paths(), names, strict=True))

    def expect(self, selector, text):
        expect(self.page.locator(selector)).to_contain_text(text)

    def expect_saved(self, count):
        expect(self.page.locator(".badge.saved")).to_have_count(count)

    def answers(self):
        return labelled(self.labeller)

    def label_round(self):
        labels = self.labeller.status().labels + self.cards.count()
        self.press(*(str(self.labeller.classes.index(self.truth[one]) + 1) for one in self.paths()))
        self.press("Enter")
        self.expect("#tally", f"{labels} labels")

    def hold(self, address):
        """As a slow connection does. The function that is returned lets the requests through."""
        held = []
        self.page.route(f"**/api/{address}", lambda route: held.append(route), times=1)

        def release():
            while not held:
                self.page.wait_for_timeout(10)
            held[0].continue_()

        return release


# The page's clock runs only when a test says that the person looks.
CLOCK = "window.secondsLooked = 0; performance.now = () => 1000 * window.secondsLooked;"


@pytest.fixture
def open_tab(browser, truth):
    """The first call serves its labeller, and a later one opens another tab of it."""
    faults, served = [], []
    with ExitStack() as stack:
        server = stack.enter_context(Server())
        context = stack.enter_context(browser.new_context(viewport={"width": 1366, "height": 650}))
        context.add_init_script(CLOCK)

        def open_tab(labeller=None):
            page = context.new_page()
            page.on("pageerror", faults.append)
            page.on("dialog", faults.append)
            page.on("request", lambda sent: sent.url.startswith(server.link) or faults.append(sent))
            if labeller:
                server.progress("Encoding the images", 3, 90)
            page.goto(server.link)
            if labeller:
                expect(page.locator("#stage")).to_have_text("Encoding the images: 3 of 90")
                served.append(labeller)
                server.serve(labeller)
            expect(page.locator(".card").first).to_be_visible()
            return Tab(page, served[0], truth)

        yield open_tab
    assert not faults


@pytest.fixture
def tab(open_tab, start):
    return open_tab(start(target_accuracy=0.9))


@pytest.fixture
def sorted_pile(start, truth):
    labeller = start(target_accuracy=0.9)
    while not labeller.status().done:
        answer(labeller, truth)
    return labeller


def test_a_round_by_keyboard(tab):
    page, paths, guesses = tab.page, tab.paths(), tab.shown()
    tab.press("3", "n", "s")
    tab.search(MARKUP)
    tab.expect_saved(4)
    tab.expect("#classes", MARKUP)
    assert tab.answers() == {paths[0]: "red", paths[1]: None, paths[3]: MARKUP}

    tab.press("z")
    expect(tab.toast).to_contain_text(f"Took back the new class “{MARKUP}” and the answer")
    expect(page.locator("#classes")).not_to_contain_text(MARKUP)
    tab.press("Shift+Z")
    tab.expect_saved(4)
    tab.press("z", "ArrowRight", " ", "ArrowDown", " ")
    tab.search("gre")
    tab.expect_saved(5)
    tab.look_and_confirm()
    tab.expect("#tally", "9 labels")
    expected = guesses | {paths[0]: "red", paths[1]: None, paths[4]: "green", paths[9]: "green"}
    del expected[paths[2]]
    assert tab.answers() == expected
    expect(page.locator("#why figure")).to_have_count(6)
    tab.expect("#accuracy", "Not tested")
    assert "%" not in page.inner_text("#app").replace(page.inner_text("#verdict"), "")

    tab.press("z")
    expect(tab.toast).to_have_text("Took back 5 answers.")
    tab.expect("#tally", "4 labels")


def test_no_enter_confirms_what_was_not_looked_at(tab):
    paths = tab.paths()
    tab.press("Enter")
    expect(tab.toast).to_contain_text("Nothing was confirmed")
    tab.page.evaluate("() => { window.secondsLooked += 5; }")
    tab.search("")
    expect(tab.page.locator("#chooser img")).to_have_attribute("alt", str(paths[0]))
    tab.page.keyboard.type("red\n\n")
    tab.expect_saved(1)
    tab.press("/", "Escape")
    tab.page.keyboard.press("z")  # A dialog that has closed takes no more keys.
    tab.expect_saved(0)
    tab.press("3")

    tab.press("a", "v")
    expect(tab.page.locator(".card:visible")).to_have_count(1)
    tab.press("2")
    tab.look_and_confirm()
    tab.press("Enter", "Escape")
    tab.expect_saved(3)
    tab.page.dblclick("#none")
    tab.expect_saved(4)
    tab.page.click("#finish")
    tab.page.evaluate("() => document.activeElement.blur()")  # As a disabled button does.
    tab.press("1", "Escape")
    tab.cards.last.locator("img").evaluate("image => { image.src = 'image/90'; }")
    tab.look_and_confirm()
    expect(tab.toast).to_contain_text("has not loaded")
    assert tab.answers().keys() == set(paths[:4])


def test_the_mouse_selects_and_the_search_takes_words_in_any_order(tab):
    paths = tab.paths()
    tab.labeller.add_class("Granny Smith apple")
    tab.expect("#classes", "Granny")
    for place in (1, 7):
        tab.cards.nth(place).locator(".tick").click()
    tab.search("apple granny")
    tab.expect_saved(2)
    assert tab.answers() == dict.fromkeys([paths[1], paths[7]], "Granny Smith apple")
    tab.page.focus("#skip")
    tab.press("ArrowLeft", " ")
    expect(tab.page.locator("[aria-selected=true]")).to_have_attribute("title", str(paths[6]))


def test_each_of_two_tabs_takes_back_its_own_answer_and_follows_the_other(tab, open_tab):
    paths = tab.paths()
    tab.press("1")
    tab.expect_saved(1)
    other = open_tab()
    other.press("z")
    other.expect("#question", "Another tab made the last change")
    other.reply("Cancel")
    other.press("2")
    tab.expect_saved(2)
    tab.page.reload()
    tab.press("z")
    expect(tab.toast).to_contain_text(paths[0].name)
    assert list(tab.answers().values()) == ["green"]


def test_a_tab_that_is_out_of_date_overrules_no_answer_and_brings_back_no_class(tab):
    tab.page.route("**/api/version*", lambda _: None)  # It hears of no change.
    tab.page.wait_for_event("request", lambda sent: "api/version" in sent.url)
    paths, expected = tab.paths(), tab.shown()
    tab.labeller.label({paths[0]: "lime"})
    tab.labeller.rename_class("blue", "navy")
    tab.labeller.merge_classes("green", "red")
    release = tab.hold("answers")
    tab.settle()
    for key in "312":
        tab.page.keyboard.press(key)
    release()
    expect(tab.toast).to_contain_text("Its answer stands")
    tab.look_and_confirm()
    tab.expect("#tally", "10 labels")
    expected |= {paths[0]: "lime", paths[1]: "blue", paths[2]: "green"}
    now = {"blue": "navy", "green": "red"}
    assert tab.answers() == {path: now.get(name, name) for path, name in expected.items()}
    assert tab.labeller.classes == ["navy", "red", "lime"]


def test_a_key_after_undo_waits_for_it_and_slow_work_shows(tab, monkeypatch):
    paths = tab.paths()
    tab.press("1")
    release = tab.hold("reverse")
    tab.press("z")
    tab.page.keyboard.press("2")
    release()
    tab.expect(".card:first-child", "green")
    tab.expect_saved(1)
    assert tab.answers() == {paths[0]: "green"}

    loaded, text = threading.Event(), Pile.text
    monkeypatch.setattr(Pile, "text", lambda *given: loaded.wait(60) and text(*given))
    tab.search("lime")
    expect(tab.page.locator("#working")).to_be_visible()
    loaded.set()
    tab.expect_saved(2)


def test_browsed_cards_follow_the_model_and_no_changed_guess_is_confirmed(open_tab, start, truth):
    labeller = start()
    labeller.label({path: truth[path] for path in list(truth)[:3]})
    tab = open_tab(labeller)
    tab.browse("green")
    before = tab.paths()
    tab.press(
        "ArrowDown", "ArrowDown", " ", "ArrowRight", " ", "ArrowRight", " ", "ArrowRight", " "
    )
    tab.search("lime")
    tab.press(*["ArrowUp"] * 3)
    expect(tab.page.locator(".badge", has_text="Was green").first).to_be_attached()
    assert tab.paths() == before
    sorted_as = {Path(row.path): row.predicted for row in labeller.results()}
    assert tab.shown().items() <= sorted_as.items()

    answered = tab.answers()
    tab.look_and_confirm()
    expect(tab.toast).to_contain_text("changed while you looked")
    tab.press("2")
    tab.settle()
    confirmed = dict(tab.answers().items() - answered.items())
    assert confirmed == dict.fromkeys(before[:12], "green")  # The rest were not on the screen.
    assert not labeller.work.record.trials


def test_show_more_adds_below_and_enter_confirms_what_is_browsed(open_tab, start, monkeypatch):
    monkeypatch.setattr("lira_pl.labelling.web.page._BROWSED_AT_ONCE", 4)
    (labeller := start()).label(
        {f"pile/0{at}.png": name for at, name in enumerate(labeller.classes)}
    )
    tab = open_tab(labeller)
    tab.browse("red")
    before = tab.paths()
    tab.press("1")
    tab.settle()
    tab.page.click("#more")
    expect(tab.cards).to_have_count(8)
    assert tab.paths()[:4] == before
    expect(tab.page.locator(".card.current")).to_have_attribute("title", str(tab.paths()[4]))
    tab.browse("green")
    tab.look_and_confirm()
    expect(tab.cards).to_have_count(8)
    assert [tab.answers().get(path) for path in tab.paths()[:5]] == [*["green"] * 4, None]


def test_an_audit_stops_at_its_certificate_and_nothing_discards_that_unasked(open_tab, sorted_pile):
    tab = open_tab(sorted_pile)
    page = tab.page
    tab.expect("#verdict", "has been reached")
    tab.expect("#classes-section", "Recall")
    page.click("#audit")
    tab.reply("Yes")
    expect(tab.cards.first).to_contain_text("Which class?")
    tab.look_and_confirm()
    expect(tab.toast).to_contain_text("your own answer")
    while not sorted_pile.status().reached:
        tab.label_round()
    tab.expect("#verdict", "Certified")
    expect(tab.cards).to_have_count(0)
    page.click("#audit")
    tab.expect("#question", "gives up its certificate")
    page.keyboard.press("Enter")

    page.locator("#classes .row", has_text="green").click()
    page.click("#rename")
    page.keyboard.type("lime\n")
    expect(page.locator("#title")).to_have_text("lime")
    page.click("#merge")
    page.keyboard.type("red\n")
    tab.expect("#question", "Merging ends the audit")
    assert sorted_pile.status().certificate.passed
    tab.reply("Yes")
    expect(page.locator("#title")).to_have_text("red")
    tab.expect("main", sorted_pile.status().lapsed)


def test_adding_a_class_asks_before_it_ends_an_audit_and_then_shows_that(open_tab, start):
    labeller = start()
    labeller.start_audit()
    tab = open_tab(labeller)
    tab.settle()
    tab.page.click("#add-class")
    tab.page.keyboard.type("navy\n")
    tab.expect("#question", "Adding a class ends the audit")
    tab.reply("Yes")
    tab.expect("#lapsed", "a class has been added")
    tab.expect("#title", "most worth labelling")


def test_skips_that_block_the_target_are_shown_and_can_be_named(open_tab, start, truth):
    labeller = start()
    while not labeller.status().blocked_by_skips:
        answer(labeller, {p: labeller.SKIP if name == "red" else name for p, name in truth.items()})
    tab = open_tab(labeller)
    expect(tab.page.locator("#title")).to_have_text("Skipped")
    assert {truth[path] for path in tab.paths()} == {"red"}
    tab.press("a")
    tab.search("rust")
    tab.expect_saved(len(tab.paths()))
    assert not labeller.status().skipped


def test_finish_remembers_its_choices_and_tells_what_happened(open_tab, sorted_pile, truth):
    tab = open_tab(sorted_pile)
    page = tab.page
    Path("pile/07.png").rename("away.png")
    page.click("#finish")
    page.fill("#sort-into", '"my folder"')
    page.uncheck("#copy")
    page.press("#sort-into", "Enter")
    page.keyboard.press("Escape")
    tab.expect("#failure", "07.png has been moved or deleted")
    assert Path("work/model.safetensors").exists()

    Path("away.png").rename("pile/07.png")
    Path("work/labels.csv").write_text("mine")
    page.reload()
    page.click("#finish")
    expect(page.locator("#copy")).not_to_be_checked()
    page.click("#write")
    tab.expect("#warnings", "labels-edited-1.csv")
    tab.expect("#sorted", "my folder: ")
    expect(page.locator("#downloads")).to_be_in_viewport()
    with page.expect_download() as download:
        page.click("#downloads a")
    assert Path(download.value.path()).read_bytes() == Path("work/predictions.csv").read_bytes()

    page.click("#close")
    next(Path("my folder").glob("*/07.png")).rename("my folder/red/07.png")
    page.evaluate("() => window.dispatchEvent(new Event('focus'))")
    page.click("#show-moves")
    expect(tab.cards).to_have_count(1)
    assert tab.shown() == {Path("pile/07.png"): "red"}
    tab.look_and_confirm()
    expect(page.locator("#show-moves")).to_be_hidden()
    assert tab.answers()[Path("pile/07.png")] == "red"


def test_a_tab_from_before_a_restart_says_so_for_good(browser, start):
    with browser.new_context() as context:
        page = context.new_page()
        with Server() as server:
            server.serve(start())
            page.goto(server.link)
            expect(page.locator(".card").first).to_be_visible()
        expect(page.locator("#lost")).to_contain_text("has stopped")
        with Server(urlsplit(server.link).port):
            expect(page.locator("#lost")).to_contain_text("started again")
            page.keyboard.press("Escape")
            expect(page.locator("#lost")).to_be_visible()


def test_small_windows_hold_the_buttons_with_many_classes(open_tab, start):
    tab = open_tab(start(classes=[f"a long name of kind {at}" for at in range(25)]))
    tab.browse("a long name of kind 24")
    tab.page.click("#delete")
    expect(tab.page.locator("#classes .row")).to_have_count(24)
    for width in (1366, 960, 700):
        tab.page.set_viewport_size({"width": width, "height": 650})
        tab.page.evaluate("() => window.scrollTo(0, 0)")
        for part in ("#finish", "#confirm", ".card:last-child"):
            expect(tab.page.locator(part)).to_be_in_viewport(ratio=0.99)
        assert tab.page.evaluate("() => document.documentElement.scrollWidth") <= width


def test_the_hits_of_a_search_are_answered_in_bulk(tab):
    tab.press("f")
    tab.page.keyboard.type(f"sun and {MARKUP}\n")  # None of these letters is taken for a key.
    tab.expect("#title", MARKUP)
    tab.page.locator("#more").click()
    expect(tab.cards).to_have_count(60)
    example = tab.paths()[30]
    tab.press("m")
    tab.expect("#title", f"Like {example.name}")
    assert tab.paths()[0] == example
    tab.press("a", "1")
    tab.expect_saved(30)
    assert tab.answers() == dict.fromkeys(tab.paths(), tab.labeller.classes[0])
    assert tab.labeller.status().untested == 50
    tab.press("Escape")
    expect(tab.page.locator(".badge.warning").first).to_be_visible()


def test_classes_are_named_as_they_are_met(open_tab, start, truth):
    tab = open_tab(start(classes=None))
    tab.expect("#title", "What is in this pile?")
    tab.expect("#classes", "Unsure90")
    tab.look_and_confirm()
    expect(tab.toast).to_contain_text("needs your own answer")
    for saved, path in enumerate(tab.paths(), 1):
        tab.search(truth[path])
        tab.expect_saved(saved)
    tab.press("Enter")
    tab.expect("#title", "most worth labelling")
    assert sorted(tab.labeller.classes) == sorted({*truth.values()})
    assert len(tab.shown()) == 10


def test_counts_are_drawn_for_the_pile_and_by_a_column(open_tab, start, truth):
    lines = [f"{path},{MARKUP if at % 2 else 'north'}" for at, path in enumerate(truth)]
    Path("pile.csv").write_text("\n".join(["path,site", *lines]))
    tab = open_tab(start("pile.csv", by="site"))
    tab.label_round()
    tab.settle()
    tab.page.click("#counts")
    bars = tab.page.locator("#bars .count:has(.interval)")
    expect(bars).to_have_count(6)
    expect(bars.first).to_contain_text(MARKUP)
    tab.expect("#counts-warning", "has not been tested")
    tab.page.select_option("#count-by", "")
    counts = tab.labeller.counts()
    expect(bars).to_have_text([f"{r.label}{r.count}{r.low} to {r.high}" for r in counts])
    with tab.page.expect_download() as download:
        tab.page.click("#counts-table")
    assert f",red,{counts[0].count}," in Path(download.value.path()).read_text("utf-8-sig")
