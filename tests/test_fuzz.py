"""Readers give Tercet's own errors, whatever a file holds. TERCET_TEST_ROUNDS makes the search longer."""

import io
import json
import os
import random
import re
import zipfile
from contextlib import suppress

import numpy as np
import openpyxl
import pytest
from helpers import LABELS, voc_xml
from pympi.Elan import Eaf

import tercet
from tercet import TercetError
from tercet.predictions.redaction import Redaction

TOKENS = [
    *'",; \t\n\r:/\\.-?={}[]<>&*!\0\ufeff²٣é',
    *("", "..", "0", "-1", "1e400", "nan", "inf", "9" * 30, "9" * 5000, "null", "true", "[]", "{}", "1:30"),
    *("00:00:01;02", "video", "frame", "start", "phase/x", "a" * 300, "[" * 2000, "1.5", "1,5", "170000"),
]


def workbook():
    book, content = openpyxl.Workbook(), io.BytesIO()
    for line in LABELS.splitlines():
        book.active.append([float(cell) if cell[0].isdigit() else cell for cell in line.split(",")])
    book.active.merge_cells("A2:A3")
    book.save(content)
    return content.getvalue()


def elan(folder):
    document = Eaf()
    document.add_linked_file("file:///a.mp4", mimetype="video/mp4")
    document.add_annotation("default", 1000, 3000, "hook/cut/duct")
    document.to_file(str(folder / "sample"))
    return (folder / "sample").read_bytes()


def array():
    np.save(content := io.BytesIO(), np.full((8, 3), 0.5))
    return content.getvalue()


def samples(folder):
    """For each reader: the file to spoil, and the others beside it."""
    region = {
        "type": "timelinelabels",
        "from_name": "verb",
        "value": {"ranges": [{"start": 1, "end": 9}], "timelinelabels": ["cut"]},
    }
    cholec = {
        "fps": 1,
        "categories": {"triplet": {"0": "a,b,c"}, "phase": {"0": "p"}},
        "annotations": {"0": [[0] * 15]},
    }
    table, rows = {"labels.csv": LABELS}, "".join(f"{n},0.1,0.2,0.7\n" for n in range(8))
    track = '<track label="hook"><box frame="0" outside="0" xtl="1" ytl="1" xbr="9" ybr="9"/></track>'
    size = "<meta><task><original_size><width>64</width><height>48</height></original_size></task></meta>"
    settings = "columns: {verb: verb}\ntimes: mm:ss\nframe_rate: 25\nignore: [x]\nsynonyms:\n  hook: [a, b]\n"
    return {
        "labels.csv": (LABELS + "b,0:00:02,0:03,hook,?,duct\n", {}),
        "labels.xlsx": (workbook(), {}),
        "spans.csv": ("video,start,end\na,0,7\n", table),
        "vocabulary.csv": ("instrument,verb,target\ngrasper,retract,liver\nhook,cut,duct\nhook,cut,liver\n", table),
        "operations.csv": ("operation,file,patient\nop,a.mp4,p\nop,videos/b.mp4,p\n", table),
        "dataset.yaml": (settings, table),
        "hide.csv": ("video,start,end\na,1,0:00:05\n", table),
        "label-studio.json": (
            json.dumps([{"data": {"video": "a.mp4"}, "annotations": [{"result": [region]}]}]),
            {"label-studio.yaml": "frameRate: 5"},
        ),
        "a.eaf": (elan(folder), {}),
        "boris.csv": (
            "Observation id,Source,Subject,Behavior,Status,Time\no,player #1:a.mp4,s,b,START,1\no,,s,b,STOP,3\n",
            {},
        ),
        "labels/a.json": (json.dumps(cholec), {}),
        "triplet/a.txt": ("0,1\n1,0\n", {"dict/triplet.txt": "0:a,b,c\n"}),
        "dict/triplet.txt": ("0:a,b,c\n1:a,d,e\n", {"triplet/a.txt": "0,1,0\n"}),
        "phase_annotations/a-phase.txt": ("Frame\tPhase\n0\tPreparation\n25\tPreparation\n", {}),
        "tool_annotations/a-tool.txt": (
            "Frame\tGrasper\tBipolar\tHook\tScissors\tClipper\tIrrigator\n0\t1\t0\t0\t0\t0\t0\n",
            {},
        ),
        "annotations/a.xml": (f"<annotations>{size}{track}</annotations>", {}),
        "Annotations/v_1.xml": (voc_xml([("hook", 0.1, 0.1, 0.5, 0.5)]), {"JPEGImages/v_1.jpg": ""}),
        "pred/a.txt": (rows, table),
        "pred/a.csv": (
            "frame,time_s,grasper/retract/liver,hook/cut/duct,hook/cut/liver\n" + re.sub(r"(?m)^(\d)", r"\1,\1", rows),
            table,
        ),
        "pred/all.csv": ("video,frame,0,1,2\n" + re.sub(r"(?m)^(\d)", r"a,\1", rows), table),
        "pred/a.npy": (array(), table),
        "pred/a.json": (json.dumps({n: {"recognition": [0.1, 0.2, 0.7]} for n in range(8)}), table),
    }


def spoiled(content, draw):
    if content.startswith(b"PK") and draw.random() < 0.9:
        with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(packed := io.BytesIO(), "w") as new:
            victim = draw.choice([*old.namelist(), *["xl/worksheets/sheet1.xml"] * 9])
            for name in old.namelist():
                new.writestr(name, spoiled(old.read(name), draw) if name == victim else old.read(name))
        return packed.getvalue()
    pieces = re.findall(rb"[\w.]+|\W", content)
    for _ in range(draw.randint(1, 3)):
        place, token = (
            draw.randrange(len(pieces) or 1),
            draw.choice([draw.choice(TOKENS).encode(), *draw.sample(pieces, bool(pieces))]),
        )
        pieces[place : place + draw.choice([0, 1, 1, 1, 3, 1000])] = [token]
    return b"".join(pieces)


def read(root, name):
    if name == "hide.csv":
        return Redaction(root / name)
    return tercet.evaluate(root / "pred", root) if name.startswith("pred") else tercet.check(root).to_json()


@pytest.mark.parametrize("reader", range(22))
def test_a_spoiled_file_is_read_or_refused(ward, reader):
    name, (content, others) = list(samples(ward).items())[reader]
    content, draw = content if isinstance(content, bytes) else content.encode(), random.Random(reader)
    for path, text in {name: "", **others}.items():
        (ward / path).parent.mkdir(exist_ok=True)
        (ward / path).write_text(text)
    (ward / name).write_bytes(content)
    assert read(ward, name)
    for _ in range(int(os.environ.get("TERCET_TEST_ROUNDS", 15))):
        (ward / name).write_bytes(spoiled(content, draw))
        with suppress(TercetError):
            read(ward, name)
