import base64
import hashlib
import http.server
import json
import os
import subprocess
import sys
import threading
import zipfile

import numpy as np
import pytest
from helpers import TINY, command

import tercet
from tercet import TercetError
from tercet.files import digest

FRAME = np.full((20, 20, 3), 99, np.uint8)


@pytest.fixture
def packed(tmp_path, models):
    return tercet.pack(models["frame"], tmp_path / "m.tercet", licence="apache-2.0")


def test_a_packed_model_serves_wherever_a_model_does_and_names_no_one(tmp_path, boxed_run, boxed_data):
    command("pack", boxed_run.model, "--out", file := tmp_path / "m.tercet")
    card = zipfile.ZipFile(file).read("README.md").decode()
    assert (
        f"{boxed_run.evaluations[1].mean_ap['ivt']:.1f}" in card and "stated no licence" in card and "## Limits" in card
    )
    assert (
        b"case0" not in file.read_bytes() and b"case1" not in file.read_bytes() and b"pytest" not in file.read_bytes()
    )
    np.testing.assert_array_equal(*(tercet.load(each).predict(FRAME).probabilities for each in (file, boxed_run.model)))
    assert tercet.load(tercet.ensemble([file, boxed_run.model], tmp_path / "two")).classes
    changes = {key: value for key, value in TINY.items() if key not in ("backbone", "image_size")}
    assert tercet.train(boxed_data, tmp_path / "tuned", set=changes | {"init": str(file), "epochs": 1}).model.exists()
    with pytest.raises(TercetError, match="already exists"):
        tercet.pack(boxed_run.model, file)


def rewritten(packed, edit=lambda spec: None, **more):
    """With an id that fits, as a forger would give it."""
    with zipfile.ZipFile(packed) as old:
        spec, weights = json.loads(old.read("model.json")), old.read("weights.safetensors")
    edit(spec)
    spec["card"]["id"] = digest(spec | {"card": spec["card"] | {"id": ""}}, more.get("weights.safetensors", weights))
    with zipfile.ZipFile(path := packed.with_name("other.tercet"), "w", zipfile.ZIP_DEFLATED) as new:
        for name, content in ({"model.json": json.dumps(spec), "weights.safetensors": weights} | more).items():
            new.writestr(name, content)
    return path


def test_nothing_else_in_the_file_is_written_anywhere(tmp_path, packed):
    model = tercet.load(rewritten(packed, **{"../../../out.py": "x", f"{tmp_path}/out.py": "x"}))
    assert sorted(path.name for path in model.path.iterdir()) == ["model.json", "weights.safetensors"]
    assert model.path.is_relative_to(os.environ["TERCET_CACHE"]) and not list(tmp_path.parent.rglob("out.py"))


@pytest.mark.parametrize(
    "change",
    [
        {"backbone": "local-dir:."},
        {"backbone": "no_such"},
        {"backbone_args": {"checkpoint_path": "m.pth"}},
        {"backbone_args": {"x": 1}},
    ],
)
def test_a_model_cannot_name_anything_else_to_load(packed, change):
    with pytest.raises(TercetError, match=r"is damaged at|cannot build"):
        tercet.load(rewritten(packed, lambda spec: spec["members"][0]["frame"].update(change)))


def test_damaged_and_swollen_files_are_refused(packed):
    for weights, cause in ((b"not tensors", "cannot read"), (bytes(2**26 + 1), "too much")):
        with pytest.raises(TercetError, match=cause):
            tercet.load(rewritten(packed, **{"weights.safetensors": weights}))
    packed.write_bytes(packed.read_bytes()[:999])
    with pytest.raises(TercetError, match="not a model"):
        tercet.load(packed)


class Hub(http.server.BaseHTTPRequestHandler):
    """As much of the hub's interface as one upload and one download take."""

    def answer(self, content, **headers):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(200)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content if self.command != "HEAD" else b"")

    def do_POST(self):
        body, own = self.rfile.read(int(self.headers["Content-Length"])), f"http://{self.headers['Host']}/ward/hook"
        if "preupload" in self.path:
            files = json.loads(body)["files"]
            return self.answer({"files": [each | {"uploadMode": "regular", "shouldIgnore": False} for each in files]})
        if "create" in self.path:
            self.server.created.append(json.loads(body))
        for line in map(json.loads, body.splitlines() if "commit" in self.path else []):
            if line["key"] == "file":
                self.server.files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
        self.answer({"url": own, "commitUrl": f"{own}/commit/{'a' * 40}", "commitOid": "a" * 40})

    def do_GET(self):
        if self.path.startswith("/api"):
            return self.answer({"id": "ward/hook", "private": "open" not in self.path})
        content = self.server.files[self.path.rsplit("/", 1)[1]]
        self.answer(content, **{"X-Repo-Commit": "a" * 40, "ETag": hashlib.sha1(content).hexdigest()})

    do_HEAD = do_GET


def test_publishing_and_loading_through_a_stand_in_for_the_hub(tmp_path, packed):
    code = f"""
import pytest, tercet
with pytest.raises(tercet.TercetError, match="is public"):
    tercet.publish({str(packed)!r}, "ward/open")
print(tercet.load(tercet.publish({str(packed)!r}, "ward/hook")).card.id)
"""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files, server.created = {}, []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        own = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_OFFLINE": "0", "HF_TOKEN": "none"}
        own |= {"HF_HOME": str(tmp_path / "home"), "HF_HUB_DISABLE_XET": "1", "NO_PROXY": "127.0.0.1"}
        done = subprocess.run([sys.executable, "-c", code], env=os.environ | own, capture_output=True, text=True)
        server.shutdown()
    assert done.stdout.strip() == tercet.load(packed).card.id, done.stderr
    assert b"license: apache-2.0" in server.files["README.md"] and "private" in str(server.created[-1])
