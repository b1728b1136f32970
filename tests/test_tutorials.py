"""The tutorials' commands and code, at a tiny size."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from helpers import TINY
from typer.testing import CliRunner

import tercet
from tercet.cli.commands import app
from tercet.editor.archive import Archive
from tercet.editor.draft import Edit
from tercet.editor.session import Session
from tercet.predictions.segments import exact_segments, segments_csv

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def run(line):
    line, _, file = line.partition(" > ")
    _, *words = shlex.split(line, comments=True)
    if words[0] == "review":  # It would wait for a person, who here adds one action.
        session = Session(Archive(Path(words[1]), None), Path(words[3]))
        return session.edit(
            session.archive.names[0], Edit(kind="add", revision=0, end=5, parts=session.store.ledger.classes[0])
        )
    words += [f"--set={key}={'null' if value is None else value}" for key, value in TINY.items()] * (
        words[0] == "train"
    )
    done = CliRunner().invoke(app, words, catch_exceptions=False)
    assert done.exit_code == 0 and done.stdout, (line, done.output)
    if file:
        Path(file).write_text(done.stdout)


@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/tutorial-*.md")), ids=lambda path: path.stem)
def test_a_tutorial_runs(tmp_path, monkeypatch, video_data, models, page):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    dataset = tercet.load_dataset(video_data)
    for folder in ("ward/videos", "archive"):
        shutil.copytree(video_data / "videos", folder)
    shutil.copy(dataset.videos[0].source.path, "operation.mp4")
    rows = [
        each for v in dataset.videos for each in exact_segments(v.name, v.frames, v.labels, 1, dataset.vocabulary.names)
    ]
    Path("ward/labels.csv").write_text(segments_csv(rows))
    tercet.pack(models["smoothed"], "model.tercet")
    blocks, names = re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL), {}
    assert len(blocks) >= 3
    for language, text in blocks:
        if language == "python":
            exec(text, names)
        else:
            for line in text.splitlines():
                run(line)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], (file, anchor)
