"""The page's main paths, in a real browser."""

import pytest

from streamsed.config.schema import ClipSettings
from streamsed.store.reviews import Reviews
from testbed import sounds
from testbed.pages import open_browser, with_page
from testbed.processes import LEARNING_PATIENCE_S, until

api = pytest.importorskip("playwright.sync_api")
expect = api.expect


@pytest.fixture
def page():
    with open_browser(360, 740) as page:
        yield page


def test_an_event_appears_plays_and_is_reviewed_by_keyboard(processes, page):
    daemon = with_page(processes, config='web.password = "hunter2"')
    page.goto(daemon.url)
    page.get_by_label("Password").fill("hunter2")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Switch clips on").click()
    expect(page.get_by_role("button", name="Switch clips off")).to_be_visible()
    daemon.feed(sounds.pcm(sounds.scene(13, (2, sounds.pulses(3)))))
    page.locator("summary", has_text="Smoke alarm in hall").click()
    expect(page.get_by_text("Sounding now")).to_have_count(0)
    played = "async a => { await a.play(); a.pause(); return a.duration }"
    assert page.locator("audio").evaluate(played) == pytest.approx(6, abs=1)
    until(lambda: page.locator("figure img").evaluate("image => image.naturalWidth"))
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    page.get_by_role("button", name="Wrong").press("Enter")
    expect(page.get_by_role("button", name="Undo")).to_be_focused()
    assert [review.verdict for review in Reviews(ClipSettings().path).all()] == ["wrong"]
    page.keyboard.press("Enter")
    page.get_by_text("That was …").press("Enter")
    page.get_by_label("Or a new name").fill("/ #")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("needs a letter")
    page.get_by_label("Or a new name").fill("Mum\u2019s LG & toy")
    page.keyboard.press("Enter")
    expect(page.locator(".verdict")).to_have_text("That was: Mum\u2019s LG & toy")
    assert Reviews(ClipSettings().path).all()[0].label == "mums_lg_and_toy"

    place = page.get_by_role("button", name="Undo").bounding_box()
    daemon.hear(sounds.scene(13, (2, sounds.pulses(3))))
    expect(page.locator("#count")).not_to_have_text("1 event")
    # The page scrolls to keep it in place, and can scroll only by whole pixels.
    assert page.get_by_role("button", name="Undo").bounding_box() == pytest.approx(place, abs=1)
    page.locator("summary", has_text="Smoke alarm in hall").click()
    expect(page.locator("#timeline > li")).not_to_have_count(1)

    page.evaluate("document.documentElement.style.fontSize = '200%'")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    daemon.kill()
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    expect(page.locator("#state-1")).to_have_text("hall Unknown", use_inner_text=True)


def test_a_second_tap_on_acknowledge_does_no_harm(processes, page):
    daemon = with_page(processes)
    page.goto(f"{daemon.url}/events/{daemon.hear(sounds.alarm_scene())}")
    page.get_by_role("button", name="Acknowledge").dblclick(delay=300)
    expect(page.get_by_text("Acknowledged from the page")).to_be_visible()
    page.get_by_role("button", name="Snooze smoke alarm for 15 min").dblclick(delay=300)
    expect(page.get_by_role("heading", name="Snooze smoke alarm?")).to_be_visible()
    assert not daemon.watcher.next(type="status")["snoozed"]
    page.get_by_role("button", name="Yes, snooze").click()
    expect(page.get_by_text("no alerts for another 15 min")).to_be_visible()


def test_a_save_that_fails_says_so_and_a_typed_name_finds_its_event(processes, page):
    daemon = with_page(processes, config="clips.enabled = true")
    page.goto(f"{daemon.url}/events/{daemon.hear(sounds.alarm_scene())}")
    page.route("**/review", lambda route: route.abort())
    page.get_by_role("button", name="Wrong").click()
    for _ in range(2):  # the page goes on refreshing
        page.wait_for_event("requestfinished")
        expect(page.locator("#problem")).to_contain_text("Nothing was saved")
    page.unroute("**/review")
    form = {"verdict": "other", "new_label": "LG Washer & Dryer"}
    (reviewed := ClipSettings().path / "reviewed").write_text("in the way of the folder")
    review = f"{page.url.removeprefix(daemon.url)}/review"
    assert "Nothing was saved" in daemon.ask(review, form).text
    reviewed.unlink()
    daemon.ask(review, form)
    page.goto(f"{daemon.url}/?label=lg_washer_and_dryer")
    expect(page.locator("#count")).to_have_text("1 event of LG Washer & Dryer")


def test_a_missed_sound_is_named_learnt_heard_kept_and_taken_back(processes, page):
    def labels():
        return daemon.watcher.next(type="status")["labels"]

    daemon = with_page(processes, config="clips.enabled = true")
    for count in (1, 2):
        daemon.feed(sounds.pcm(sounds.scene(12, (6 + count, sounds.tune()), seed=count)))
        until(lambda count=count: daemon.watcher.next(type="status")["position"] > 12 * count - 1)
        daemon.feed(sounds.pcm(sounds.hiss(0.2)))
        page.goto(daemon.url)
        page.get_by_role("button", name="It just missed something").click()
        start_s = page.get_by_label("The sound starts at").input_value()
        # What came before a pause of the pipe is not kept.
        assert float(start_s) % 12.2 == pytest.approx(6 + count, abs=0.5)
        page.get_by_label("Or a new name").fill("LG Washer")
        page.get_by_role("button", name="Save").click()
        expect(page.locator(".verdict")).to_have_text("That was: LG Washer")

    page.get_by_role("link", name="Learning").first.click()
    page.get_by_role("button", name="Learn from the reviews").click()
    expect(page.get_by_text("Right on 2 of 2 reviewed clips; 0 before.")).to_be_visible(
        timeout=1000 * LEARNING_PATIENCE_S
    )
    until(lambda: "lg_washer" in labels())
    daemon.hear(sounds.scene(9, (3, 0.5 * sounds.tune()), seed=7), "lg_washer")
    until(lambda: "LG Washer" in daemon.ask("/wall").text)
    daemon.communicate()

    port = daemon.url.rpartition(":")[2]
    daemon = with_page(processes, "--web", port, config="rules.lg_washer.gap_s = 2")
    assert "lg_washer" in daemon.watcher.all(type="status")[0]["labels"]
    page.get_by_role("button", name="Go back").click()
    expect(page.locator("#progress")).to_have_text("The model is as it came.")
    until(lambda: "lg_washer" not in labels())
