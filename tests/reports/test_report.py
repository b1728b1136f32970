import numpy as np
import pytest
from helpers import TINY, write_frames_dataset, write_labels, write_operation, write_predictions, write_video
from pages import opened, scores, seeks_to
from PIL import Image
from playwright.sync_api import expect

import tercet
from tercet import TercetError
from tercet.media.sources import VideoFile
from tercet.media.video import decode
from tercet.vocabulary import Vocabulary


def test_a_click_on_a_segment_seeks_a_real_video(tmp_path, real, browser):
    video = real / "videos/cholecystectomy-480p.mp4"
    page_file = tercet.report(
        write_predictions(tmp_path / "p", {video.stem: scores()}, sources={video.stem: video}), tmp_path / "r"
    )
    assert "data/videos" not in page_file.read_text()
    with opened(browser, page_file) as page:
        page.get_by_role("button", name="The hook cuts the duct, 0:12").click()
        seeks_to(page, 12)
        expect(page.locator("#top li").first).to_have_text("The hook cuts the duct90%")
        expect(page.get_by_text("Research software, not a medical device")).to_be_visible()


def test_keyboard_filter_zoom_and_true_labels_on_a_playable_copy(tmp_path, browser):
    video = write_video(tmp_path / "v.mkv", 5 + np.arange(200) / 5, pixels="yuv420p10le", rate=5)
    write_labels(tmp_path / "data", "v", range(30), np.outer(np.arange(30) >= 22, np.eye(5)[1]))
    predictions = write_predictions(tmp_path / "p", {"v": scores()}, sources={"v": video})
    with opened(browser, tercet.report(predictions, tmp_path / "r", labels=tmp_path / "data")) as page:
        page.get_by_role("button", name="The hook cuts the duct, 0:12").focus()
        page.keyboard.press("ArrowRight")
        page.keyboard.press("Enter")
        seeks_to(page, 24)
        expect(page.locator("#truth")).to_contain_text("The grasper grasps the duct")
        width = page.locator("#track").bounding_box()["width"]
        page.keyboard.press("+")
        assert page.locator("#track").bounding_box()["width"] == pytest.approx(2 * width, abs=2)
        page.get_by_role("button", name="Fit").click()
        expect(page.locator(".segment")).to_have_count(4)
        page.get_by_label("Filter the actions").fill("hook/*/liver")
        expect(page.locator(".segment")).to_have_count(1)
    assert VideoFile(tmp_path / "r/video.mp4").duration == pytest.approx(30)  # Of the source's 40 s.


def test_hostile_names_stay_text(tmp_path, browser):
    script = "<script>alert(1)</script>"
    vocabulary = Vocabulary.of([(script, "=1+1", "<img src=x>"), *((f"=1+{n}", "a", "b") for n in range(4))])
    names = ["<script>alert(2)<img src=x> #?%", "=1+1"]
    sources = {name: write_video(tmp_path / "in" / f"{name}.mp4", range(30), rate=1) for name in names}
    predictions = write_predictions(tmp_path / "p", dict.fromkeys(names, scores()), vocabulary, sources)
    with opened(browser, tercet.report(predictions, tmp_path / "r")) as page:
        page.get_by_role("link", name=names[0]).click()
        expect(page.locator("h1")).to_have_text(names[0])
        page.locator(".segment").first.click()
        seeks_to(page, 3)
        expect(page.locator("#top li").first).to_contain_text(script)
        assert page.locator("img").count() == 0
    assert "\n'=1+1,'=1+1/a/b," in (tmp_path / "r/operations/=1+1/segments.csv").read_text()
    assert ",'=1+0/a/b," in (predictions / "=1+1.csv").read_text()
    assert "<" not in (tmp_path / "r/operations/=1+1/=1+1.vtt").read_text()


def test_excluded_spans_appear_in_no_picture(tmp_path, models):
    """The excluded frames are the only bright ones."""
    video = write_video(
        tmp_path / "in/v.mp4", np.arange(60) / 5, [250 if 15 <= n < 40 else 60 for n in range(60)], rate=5
    )
    tercet.predict(models["frame"], video, tmp_path / "p")
    (exclude := tmp_path / "exclude.csv").write_text("video,start,end\nv,3,8\n")
    options = {"model": models["frame"], "threshold": 1e-6}
    tercet.report(tmp_path / "p", tmp_path / "r", **options)
    page = tercet.report(tmp_path / "p", tmp_path / "r", exclude=exclude, **options)
    assert "in/v.mp4" not in page.read_text()
    assert max(shown.frame.to_ndarray(format="rgb24").mean() for shown in decode(tmp_path / "r/video.mp4")) < 70
    stills = [np.mean(Image.open(path)) for path in tmp_path.glob("r/key-?.jpg")]
    assert len(stills) == len(list(tmp_path.glob("r/key-?-map.jpg"))) == 8 and max(stills) < 70


def test_a_report_replaces_only_a_report(tmp_path):
    predictions = write_predictions(tmp_path / "p", {"v": scores()})
    (tmp_path / "not-videos/v.mp4").unlink()
    tercet.report(predictions, tmp_path / "r")
    (tmp_path / "r/notes.txt").write_text("mine")
    with pytest.raises(TercetError, match=r"notes\.txt"):
        tercet.report(predictions, tmp_path / "r")


def test_a_runs_report(tmp_path, frames_data, browser):
    tercet.train(frames_data, tmp_path / "run", recipe="sd-fct", split="6-fold", fold=1, set=TINY)
    with opened(browser, tercet.report(tmp_path / "run", tmp_path / "r")) as page:
        for heading in ("The score is", "Learning curves", "against its frequency", "Teacher search", "Worst misses"):
            expect(page.get_by_role("heading", name=heading)).to_be_visible()
        mistake = page.locator("a.still").last
        seconds = float(mistake.get_attribute("href").split("=")[1])
        mistake.click()
        seeks_to(page, seconds)


def test_the_page_marks_what_is_hidden_and_shows_no_action_there(tmp_path, browser):
    video = write_operation(tmp_path / "in/v.mp4", 30, outside=range(14, 17))
    predictions = write_predictions(tmp_path / "p", {"v": scores()}, sources={"v": video})
    with opened(browser, tercet.report(predictions, tmp_path / "r")) as page:
        expect(page.locator(".left-out")).to_have_count(1)
        page.get_by_role("button", name="0:12 to 0:18: outside the body").click()
        seeks_to(page, 12)
        expect(page.locator("#top li")).to_have_count(0)
        expect(page.locator("#going")).to_contain_text("outside the body")


def test_a_runs_report_scores_todays_labels_and_names_both_means(tmp_path):
    data = write_frames_dataset(tmp_path / "data", videos=2, length=8)
    run = tercet.train(data, tmp_path / "run", split="2-fold", set=TINY)
    text = tercet.report(run.folder, tmp_path / "r").read_text()
    assert "Mean ± deviation over folds" in text and "All test videos together" in text and "have changed" not in text
    write_labels(data, "case0", tercet.load_dataset(data)["case0"].frames, np.ones((8, 5)))
    text = tercet.report(run.folder, tmp_path / "r").read_text()
    assert "labels have changed" in text and text.count(">100.0</td>") >= 6


@pytest.mark.parametrize("width", [1280, 390])
def test_the_timeline_keeps_its_place_its_names_and_the_focus(tmp_path, browser, width):
    table = np.full((900, 5), 0.02)
    table[10:600, 0], table[700:703, 2], table[706:709, 2], table[890:, 1] = 0.9, 0.9, 0.9, 0.9
    video = write_video(tmp_path / "v.mp4", range(900), rate=1)
    predictions = write_predictions(tmp_path / "p", {"v": (range(900), table)}, sources={"v": video})
    with opened(browser, tercet.report(predictions, tmp_path / "r"), width) as page:
        expect(page.locator("#account")).to_contain_text("The grasper retracts the liver for 9 min 50 s.")
        expect(page.locator(".segment")).to_have_count(4)
        (first := page.get_by_role("button", name="cuts the duct, 11:40")).focus()
        for _ in range(4):
            page.keyboard.press("+")
        expect(first).to_be_focused()
        expect(page.locator("video")).to_be_in_viewport(ratio=0.9)
        page.evaluate("scroller.scrollLeft = 300 * pixelsPerSecond()")
        expect(page.locator(".segment").first).to_have_text("retract liver")
        expect(page.locator(".row .segment[tabindex='0']")).to_have_count(2)
        page.evaluate("moveTo(5)")
        page.set_viewport_size({"width": width + 100, "height": 720})
        page.wait_for_function("() => viewWidth == scroller.clientWidth")
        assert page.evaluate("scroller.scrollLeft / pixelsPerSecond()") == pytest.approx(300, abs=1)
        page.get_by_label("Filter the actions").fill("grasp")
        expect(page.locator("#matches")).to_have_text("Found 1 time")
        expect(page.locator(".lane")).to_have_count(1)
        assert page.evaluate("video.textTracks[0].cues[0].text") == "The grasper retracts the liver"


def test_the_first_page_searches_sorts_and_asks_about_order(tmp_path, browser):
    frames, table = scores()
    tables = {"a": (frames, table), "b": (frames, table[::-1]), "c": (frames, table * (np.arange(5) == 0))}
    sources = {name: write_video(tmp_path / f"{name}.mp4", range(30), rate=1) for name in tables}
    with opened(
        browser, tercet.report(write_predictions(tmp_path / "p", tables, sources=sources), tmp_path / "r")
    ) as page:
        page.get_by_label("What should come first").fill("retract")
        page.get_by_label("What should come second").fill("cut duct")
        expect(page.locator("#answer")).to_have_text("Yes in 1, no in 1, of 3 operations.")
        page.get_by_label("Search all operations").fill("cut liver")
        page.get_by_role("button", name="First at", exact=True).click()
        expect(page.locator("#operations tbody th")).to_have_text(["b", "a"])
        page.get_by_role("link", name="0:24").click()
        seeks_to(page, 24)
        page.go_back()
        expect(page.locator("#operations tbody th")).to_have_count(2 if page.locator("#filter").input_value() else 3)
    assert tercet.report(tmp_path / "p", tmp_path / "alone", first_page=True).exists()
    assert not (tmp_path / "alone/operations").exists()


def test_an_unfinished_run_says_so(tmp_path, frames_data):
    tercet.train(frames_data, tmp_path / "run", split="3-fold", fold=2, set=TINY)
    assert (
        "1 of its 3 models are trained" in tercet.report(tmp_path / "run", tmp_path / "r", first_page=True).read_text()
    )
