import functools
import http.server
import json
import shutil
import subprocess
import sys
import threading

import pytest
from helpers import command, write_predictions

import tercet
from tercet import TercetError


def test_help_check_and_evaluate_do_not_import_pytorch(tmp_path, frames_data):
    video = tercet.load_dataset(frames_data).videos[0]
    predictions = write_predictions(
        tmp_path / "p", {video.name: (video.frames, 1.0 * video.labels)}, sources={video.name: video.source}
    )
    for arguments in (
        ["--help"],
        ["check", frames_data],
        ["evaluate", predictions, "--labels", frames_data],
        ["recipes"],
    ):
        done = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "tercet", *arguments], capture_output=True, text=True
        )
        assert done.returncode == 0 and done.stdout and " typer" in done.stderr and " torch" not in done.stderr


def test_a_mistake_gives_one_message_and_no_result(tmp_path):
    done = command("check", tmp_path, "--json", check=False)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1) and "not a dataset" in done.stderr


def test_check_prints_json(frames_data):
    result = json.loads(command("check", frames_data, "--json").stdout)
    assert (result["ok"], result["frames"], len(result["videos"]), result["problems"]) == (True, 144, 6, [])


def test_every_public_name_resolves():
    assert all(callable(getattr(tercet, name)) for name in tercet.__all__)


def test_the_demo_scores_far_above_chance(tmp_path):
    done = command("demo", "--out", tmp_path)
    result = tercet.evaluate(tmp_path / "predictions", tmp_path / "synthetic-test")
    assert result.mean_ap["ivt"] > max(70, 3 * result.chance) and (tmp_path / "report/index.html").exists()
    assert "Synthetic" in done.stdout and "tercet train DATA" in done.stdout


@pytest.fixture
def served(tmp_path, frames_data):
    shutil.copytree(frames_data, tmp_path / "packed/CholecT50-Challenge-Validation")
    shutil.make_archive(tmp_path / "site/set", "zip", tmp_path / "packed")
    (tmp_path / "site/cut.zip").write_bytes((tmp_path / "site/set.zip").read_bytes()[:9999])
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_download_shows_the_licence_and_unpacks_a_dataset(tmp_path, served):
    arguments = "download", "--out", tmp_path / "out/set", "--url", f"{served}/set.zip"
    refused = command(*arguments, check=False)
    assert refused.returncode == 1 and "CC BY-NC-SA" in refused.stderr and not (tmp_path / "out").exists()
    for name, message in (("cut.zip", "sound ZIP"), ("absent.zip", "404")):
        with pytest.raises(TercetError, match=message):
            tercet.download(tmp_path / "out/set", accept_licence=True, url=f"{served}/{name}")
        assert not list((tmp_path / "out").iterdir())
    command(*arguments, "--accept-licence")
    assert tercet.check(tmp_path / "out/set").to_json()["frames"] == 144
