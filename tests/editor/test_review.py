import csv
import http.client
import json
import subprocess
import sys
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from helpers import TINY, labelled, write_operation, write_predictions, write_video
from pages import opened, scores, seeks_to
from playwright.sync_api import expect

import tercet
from tercet.models.store import read_spec


@pytest.fixture
def predictions(tmp_path):
    return write_predictions(
        tmp_path / "p", {"v": scores()}, sources={"v": write_video(tmp_path / "v.mp4", range(30), rate=1)}
    )


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def saved(page, *keys):
    press(page, *keys)
    page.wait_for_function("() => unsaved == 0")
    expect(page.locator("#status")).to_have_text("Saved")


def go(page, seconds):
    page.evaluate("seek", seconds)
    page.wait_for_function("() => video.readyState >= 2 && !video.seeking")


def choose(page, start, end):
    press(page, "Escape")
    for seconds, key in ((start, "i"), (end, "o")):
        go(page, seconds)
        press(page, key)


def rows(path):
    with path.open() as file:
        return [",".join(row) for row in csv.reader(file)][1:]


def ask(url, path, body=None, **headers):
    with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
        answer = connection.getresponse()
        return answer.status, answer.read()


@pytest.mark.parametrize("kind", ["real", "drawn"])
def test_from_a_video_through_correction_to_a_trained_model(tmp_path, request, browser, kind):
    video = (
        request.getfixturevalue("real") / "videos/cholecystectomy-480p.mp4"
        if kind == "real"
        else write_operation(tmp_path / "v.mp4", 32)
    )
    name, data = video.stem, tmp_path / "data"
    predictions = write_predictions(tmp_path / "p", {name: scores()}, sources={name: video})
    with tercet.review(predictions, data) as review, opened(browser, review.url) as page:
        page.locator("#suggestions a").first.click()
        page.get_by_role("button", name="Fit").click()
        go(page, 0)
        saved(page, "k", "a")  # The grasper, from 3 to 9.
        press(page, "k")  # The hook, from 12 to 20.
        go(page, 16)
        saved(page, "s")
        press(page, "r")
        page.keyboard.type("ho cu liv")
        saved(page, "Enter")
        box, second = (
            page.get_by_role("button", name="cuts the duct, 0:12").bounding_box(),
            page.evaluate("pixelsPerSecond()"),
        )
        page.mouse.move(box["x"] + 2, box["y"] + 9)
        page.mouse.down()
        page.mouse.move(box["x"] + 2 - second, box["y"] + 9, steps=3)
        page.mouse.up()
        saved(page)
        saved(page, "Delete", "z")
        choose(page, 10, 22)
        saved(page, "c")
        choose(page, 19, 21)
        saved(page, "x")
        press(page, "Escape", ".", ".", ".", ".", " ")
        page.wait_for_function("() => video.playbackRate == 8 && now > 22")
        page.get_by_role("link", name="All operations").click()
        expect(page.locator("#classes")).to_contain_text("The grasper retracts the liver0.1 min")
    assert [row.removeprefix(f"{name},") for row in rows(data / "labels.csv")] == [
        "0:00:03,0:00:09,grasper,retract,liver,,model",
        "0:00:11,0:00:16,hook,cut,duct,,model",
        "0:00:16,0:00:19,hook,cut,liver,,model",
        "0:00:03,0:00:09,?,?,?,,",
    ]
    (own,) = tercet.load_dataset(data).videos
    assert own.frames.tolist() == [*range(3, 9), *range(10, 19), 21] and own.fully_labelled.sum() == 10
    assert any("began as a model's" in note for note in tercet.evaluate(predictions, data).notes)
    assert len(tercet.find("hook/cut/duct", predictions, exclude=data / "outside.csv")) == 1
    assert read_spec(tercet.train(data, tmp_path / "run", set=TINY).model).card.training_frames == 16


def test_bare_videos_that_browsers_cannot_play_and_a_class_named_with_html(tmp_path, browser):
    write_video(
        tmp_path / "in/<b>v.avi",
        range(50),
        [5 * n for n in range(50)],
        codec="mpeg4",
        options={"g": "5"},
        rate=1,
        base=1,
    )
    html = "<img src=x onerror=alert(1)></script>"
    with tercet.review(tmp_path / "in", tmp_path / "data") as review, opened(browser, review.url) as page:
        page.get_by_role("link", name="<b>v", exact=True).click()
        go(page, 45)
        seeks_to(page, 5)  # Of the third piece.
        press(page, "n")
        page.keyboard.type(f"=probe lift {html}")
        press(page, "Enter")
        saved(page, "Enter")
        for _ in range(2):
            expect(page.get_by_text(f"lifts the {html}").first).to_be_visible()
            assert page.locator("img").count() == 0
            page.goto(review.url)
        page.goto(f"{review.url}0#t=19")
        press(page, " ")
        page.wait_for_function("() => now > 20.2")
    assert labelled(tmp_path / "data") == {("<b>v", n, f"=probe/lift/{html}") for n in range(45, 50)}
    assert ",'=probe," in (tmp_path / "data/labels.csv").read_text()


def test_a_killed_server_loses_nothing(tmp_path, predictions, browser):
    arguments = sys.executable, "-m", "tercet", "review", predictions, "--out", tmp_path / "data"
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as server:
        try:
            with opened(browser, server.stdout.readline().strip() + "0", expected=["ERR_"]) as page:
                saved(page, "k", "a", "k", "Delete")
                server.kill()
                server.wait()
                press(page, "k", "a")
                expect(page.locator("#status")).to_contain_text("Not saved")
        finally:
            server.kill()
    assert len(labelled(tmp_path / "data")) == 6
    with tercet.review(predictions, tmp_path / "data") as review, opened(browser, f"{review.url}0") as page:
        expect(page.locator(".segment")).to_have_count(2)
        saved(page, "z")
        expect(page.locator(".segment")).to_have_count(3)


def test_a_second_tab_loses_nothing_and_confirms_nothing_unseen(tmp_path, predictions, browser):
    with (
        tercet.review(predictions, tmp_path / "data") as review,
        opened(browser, f"{review.url}0") as one,
        opened(browser, f"{review.url}0#t=0&end=30", expected=["409"]) as other,
    ):
        other.evaluate("Object.defineProperty(document, 'hidden', {value: true})")  # So that it does not keep up.
        saved(one, "k", "Delete")
        press(other, "c")
        expect(other.locator("#status")).to_contain_text("changed in another tab")
        saved(one, "k", "Delete")
        saved(other, "n", "ArrowDown", "Enter")
        expect(one.locator(".segment")).to_have_count(2)
        with pytest.raises(tercet.TercetError, match="another Tercet command"):
            tercet.review(predictions, tmp_path / "data")
    assert len(labelled(tmp_path / "data")) == 30


def test_it_answers_only_its_own_pages(tmp_path, predictions):
    with tercet.review(predictions, tmp_path / "data") as review:
        url, base = review.url, urlsplit(review.url).path
        own, edit = url.removesuffix(base), {"kind": "confirm", "revision": 1, "start": 0, "end": 9}
        assert urlsplit(url).hostname == "127.0.0.1"
        refused = [
            ask(url, "/0/video/0"),
            ask(url, f"{base[:-2]}/0"),
            ask(url, f"{base}0/video/0", Host="ward.example"),
            ask(url, f"{base}0/edit", edit),
            ask(url, f"{base}0/edit", edit, Origin="http://ward.example"),
            ask(url, f"{base}0/edit", edit, Origin="http://127.0.0.1:1"),
            ask(url, f"{base}0/state", Origin="null"),
        ]
        assert [status for status, _ in refused] == [403] * 7 and not (tmp_path / "data/labels.csv").exists()
        assert {ask(url, base + path)[0] for path in ("1", "0/video/1", "../v.mp4", "static/x")} == {404}
        assert ask(url, f"{base}0/edit", edit | {"end": "soon"}, Origin=own)[0] == 400
        assert ask(url, f"{base}0/edit", edit, Origin=own)[0] == 200
        assert ask(url, f"{base}0/video/0", Range="bytes=4-7") == (206, b"ftyp")
        assert ask(url, f"{base}0/edit", edit | {"revision": 2, "end": 20}, Origin=own)[0] == 200
        assert [each["start"] for each in json.loads(ask(url, f"{base}suggestions")[1])] == [20]
