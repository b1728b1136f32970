"""Videos that show their own frame numbers, in many containers and states of repair."""

import os
from fractions import Fraction

import av
import numpy as np
import pytest
from helpers import TINY, command, write_video
from PIL import Image

import tercet
from tercet import TercetError
from tercet.media.copies import write_copy
from tercet.media.images import read_image
from tercet.media.sources import ListedRecording, VideoFile

CODECS = {
    ".mp4": ["libx264", "mpeg4", "libx265"],
    ".mov": ["libx264", "mjpeg"],
    ".mkv": ["libx264", "mpeg4", "mpeg2video"],
    ".webm": ["libvpx-vp9"],
    ".avi": ["libx264", "mpeg4", "mjpeg"],
    ".ts": ["libx264", "mpeg2video"],
    ".mpg": ["mpeg2video"],
    ".flv": ["libx264"],
    ".wmv": ["wmv2"],
}
QUICKLY = {
    "libx264": {"preset": "veryfast", "x264-params": "scenecut=0:b-adapt=0"},
    "libx265": {"preset": "ultrafast", "x265-params": "log-level=none:pools=none:frame-threads=1"},
    "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8"},
}
BITS = 12


def picture(number):
    """Its number in binary, and below that the same inverted. The grain gives each frame some bytes."""
    bits = (number >> np.arange(BITS)) & 1
    blocks = np.kron(np.stack([bits, 1 - bits]), np.ones((32, 16))) * 160 + 40
    return (
        np.repeat(blocks + np.random.default_rng(number).integers(0, 14, blocks.shape), 3)
        .reshape(64, -1, 3)
        .astype(np.uint8)
    )


def number_on(image):
    """None for a garbled picture."""
    blocks = np.asarray(image.convert("L")).reshape(2, 32, BITS, 16).mean(axis=(1, 3)) > 128
    return int(blocks[0] @ 2 ** np.arange(BITS)) if (blocks[0] != blocks[1]).all() else None


def draw(path, seconds, rate=10, codec="libx264", b_frames=0, start=0, sound_lead=None, first=0, key_every=None):
    """`start` is its clock's first time. With `sound_lead`, sound begins so many seconds before the pictures."""
    rate = Fraction(rate)
    with av.open(str(path), "w") as file:
        options = QUICKLY.get(codec, {"qmax": "4"}) | {"g": str(key_every or round(2 * rate)), "bf": str(b_frames)}
        stream = file.add_stream(codec, rate=rate, options=options)
        stream.width, stream.height, stream.pix_fmt = 16 * BITS, 64, "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if sound_lead is not None:
            sound = file.add_stream("libopus" if path.suffix == ".webm" else "aac", rate=48_000, layout="mono")
            for second in range(seconds + sound_lead):
                silence = av.AudioFrame.from_ndarray(np.zeros((1, 48_000), np.float32), "flt", "mono")
                silence.sample_rate, silence.pts, silence.time_base = (
                    48_000,
                    48_000 * (start + second),
                    Fraction(1, 48_000),
                )
                file.mux(sound.encode(silence))
            file.mux(sound.encode())
        for number in range(count := round(seconds * rate)):
            frame = av.VideoFrame.from_ndarray(picture(first + number), format="rgb24")
            frame.pts, frame.time_base = number + round((start + (sound_lead or 0)) * rate), 1 / rate
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return count


def numbers(source, fps=1, wanted=None):
    source = source if hasattr(source, "read") else VideoFile(source)
    return dict(source.read(fps, number_on, wanted))


def overwrite(path, start, length, random=None):
    """`start` and `length` are shares of the file."""
    content = bytearray(path.read_bytes())
    first, count = int(start * len(content)), max(int(length * len(content)), 1)
    content[first : first + count] = random.bytes(count) if random else bytes(count)
    path.write_bytes(content)


@pytest.mark.parametrize("seed", range(int(os.environ.get("TERCET_TEST_SEEDS", 40))))
def test_every_sample_is_right_or_missing_or_the_file_is_refused(tmp_path, seed):
    random = np.random.default_rng(seed)
    files, shown, offset, damage = [], [], 0, random.choice(["none", "none", "zeros", "noise", "cut short"])
    for part in range(random.integers(1, 3)):
        codec = str(random.choice(CODECS[suffix := str(random.choice(list(CODECS)))]))
        rates = ["25", "30000/1001"] + ["5", "25/2"] * (codec != "mpeg2video")
        rate, counts = Fraction(random.choice(rates)), suffix in (".avi", ".wmv")
        b_frames = int(random.choice([0, 2])) * (codec not in ("mjpeg", "wmv2", "libvpx-vp9"))
        lead = 2 if suffix in (".mp4", ".mkv", ".ts", ".webm") and random.random() < 0.25 else None
        start = 0 if counts or lead else int(random.choice([0, 7]))
        files.append(tmp_path / f"{part}{suffix}")
        count = draw(files[-1], 8, rate, codec, b_frames, start, lead, first=1000 * part)
        offset += round((lead or 0) * rate) / rate
        shown += [(float(offset + n / rate), float(offset + (n + 1) / rate), 1000 * part + n) for n in range(count)]
        offset += count / rate
    victim = files[random.integers(len(files))]
    if damage == "cut short":
        victim.write_bytes(victim.read_bytes()[: int(victim.stat().st_size * random.uniform(0.5, 0.9))])
    elif damage != "none":
        overwrite(
            victim, random.uniform(0.2, 0.6), random.choice([0.002, 0.05, 0.2]), random if damage == "noise" else None
        )
    source, fps = ListedRecording(tmp_path / "operations.csv", "op", tuple(files)), float(random.choice([1, 2.5]))
    try:
        found = numbers(source, fps)
        some = sorted(random.choice(source.frame_ids(fps), 4, replace=False).tolist())
        sought = numbers(source, fps, some)
    except TercetError:
        assert damage != "none"
        return
    if damage == "cut short" and victim != files[-1] and victim.suffix in (".ts", ".mpg"):
        # These state no length, so one that is cut short is a shorter recording, in any player too.
        found, sought = ({n: v for n, v in each.items() if v is None or v < 1000} for each in (found, sought))
    for sample, number in [*found.items(), *sought.items()]:
        # A container may round a time to a millisecond, and sound ends within some of its own frames.
        near = [n for start, end, n in shown if start - 0.045 <= sample / fps < end + 0.045]
        # Most codecs have no checksum, so a decoder can take damaged bytes for a picture, though at the right time.
        assert number in near or (number is None and damage in ("zeros", "noise")), (
            [f.name for f in files],
            damage,
            sample,
        )
    if damage == "none":
        assert list(found) == source.frame_ids(fps).tolist() and sought == {n: found[n] for n in some}
        assert source.duration == pytest.approx(float(offset), abs=0.1)


@pytest.mark.parametrize("suffix", [".avi", ".mp4", ".mkv", ".ts", ".flv"])
def test_b_frames_stretch_no_container(tmp_path, suffix):
    draw(path := tmp_path / f"v{suffix}", 6, b_frames=3)
    assert numbers(path) == {second: 10 * second for second in range(6)}


@pytest.mark.parametrize("second_starts", [0, 600])
def test_joined_transport_streams_run_on(tmp_path, second_starts):
    draw(tmp_path / "a.ts", 5)
    draw(tmp_path / "b.ts", 3, start=second_starts, first=50)
    (path := tmp_path / "v.ts").write_bytes((tmp_path / "a.ts").read_bytes() + (tmp_path / "b.ts").read_bytes())
    assert numbers(path) == {second: 10 * second for second in range(8)}
    assert VideoFile(path).duration == pytest.approx(8) and "starts again at 0:00:05" in VideoFile(path).notes()[0]


@pytest.mark.parametrize(("suffix", "length"), [(".avi", 0.2), (".mp4", 0.01), (".ts", 0.2), (".mkv", 0.2)])
def test_damage_costs_only_the_damaged_frames(tmp_path, suffix, length):
    draw(path := tmp_path / f"v{suffix}", 20)
    overwrite(path, 0.4, length)
    found = numbers(path)
    assert found == {second: 10 * second for second in found} and {0, 5, 16, 19} <= found.keys() and len(found) < 20


def test_a_damaged_video_is_trained_on_predicted_and_scored(tmp_path):
    (videos := tmp_path / "data/videos").mkdir(parents=True)
    for first, name in enumerate("ab"):
        draw(videos / f"{name}.avi", 20, first=2000 * first + 7)
        overwrite(videos / f"{name}.avi", 0.4, 0.2)
    (tmp_path / "data/labels.csv").write_text("video,start,end,verb\na,0,14,cut\nb,0,14,cut\n")
    run = tercet.train(tmp_path / "data", tmp_path / "run", split="leave-one-out", fold=1, set=TINY)
    (name,) = (evaluation := run.evaluations[1]).videos
    assert evaluation.frames == len(numbers(videos / f"{name}.avi")) < 20
    assert any("is damaged from 0:00:0" in note for note in evaluation.notes)


def packets_from(source, path, keep):
    with av.open(str(source)) as old, av.open(str(path), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for number, packet in enumerate(old.demux()):
            if packet.size and keep(number):
                packet.stream = stream
                new.mux(packet)
    return path


def test_a_video_that_starts_between_key_frames_keeps_the_players_clock(tmp_path):
    draw(tmp_path / "whole.mp4", 10, key_every=50)
    path = packets_from(tmp_path / "whole.mp4", tmp_path / "v.mp4", lambda number: number >= 20)
    assert numbers(path) == {second: 10 * second + 20 for second in range(3, 8)}


def test_an_avi_file_whose_header_was_never_finished_has_the_length_that_decodes(tmp_path):
    draw(path := tmp_path / "v.avi", 6, codec="mpeg4")
    content = bytearray(path.read_bytes())
    length = content.index(b"strh") + 40
    content[length : length + 4] = (2**30).to_bytes(4, "little")
    path.write_bytes(content[: content.rindex(b"idx1")])
    assert VideoFile(path).frame_ids(1).tolist() == list(numbers(path)) == list(range(6))


def test_a_raw_stream_that_states_no_rate_is_refused(tmp_path):
    draw(path := tmp_path / "v.h264", 2, rate=30)
    assert numbers(path) == {0: 0, 1: 30}
    # A baseline sequence header for this size, without the part that would give the rate.
    bits = "01100111 01000010 11000000 00001010 1 1 011 010 0 0001100 00100 1 1 0 0 1".replace(" ", "")
    bits += "0" * (-len(bits) % 8)
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx264", rate=30, options={"preset": "ultrafast", "g": "250"})
        stream.width, stream.height = 16 * BITS, 64
        frames = [av.VideoFrame.from_ndarray(picture(n), format="rgb24") for n in range(10)]
        file.mux([packet for frame in [*frames, None] for packet in stream.encode(frame)])
    start, _, *rest = path.read_bytes().split(b"\0\0\0\1")
    path.write_bytes(b"\0\0\0\1".join([start, int(bits, 2).to_bytes(len(bits) // 8), *rest]))
    with pytest.raises(TercetError, match="how many frames a second"):
        numbers(path)


def test_pictures_that_start_after_the_sound_keep_the_players_clock(tmp_path):
    draw(path := tmp_path / "v.mp4", 4, sound_lead=3)
    assert numbers(path) == {3: 0, 4: 10, 5: 20, 6: 30}
    assert "no picture from 0:00:00 to 0:00:03" in VideoFile(path).notes()[0]


@pytest.mark.parametrize("suffix", [".mkv", ".avi"])
def test_a_file_that_ends_early_gives_both_lengths(tmp_path, suffix):
    draw(path := tmp_path / f"v{suffix}", 20)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(TercetError, match=r"stops at \d+\.\d s of its 20\.0 s"):
        numbers(path)


def test_nothing_in_a_folder_is_passed_over_without_a_word(tmp_path, models):
    for folder in ("in/photos", "in/again"):
        (tmp_path / folder).mkdir(parents=True)
    for name, codec in {"a.mp4": "libx264", "b.vob": "mpeg2video", "c.asf": "wmv2", "d.mp4": "libx264"}.items():
        draw(tmp_path / "in" / name, 2, 25, codec)
    (tmp_path / "in/d.mp4").rename(tmp_path / "in/d.recording")
    for name in ("in/twin.mp4", "in/again/twin.mp4"):
        write_video(tmp_path / name, [0])
    for name in ("IMG_1.jpg", "DSC_2.jpg"):
        Image.new("RGB", (8, 8)).save(tmp_path / "in/photos" / name)
    (tmp_path / "in/notes.docx").write_text("notes")
    (tmp_path / "in/broken.mp4").write_text("not video")
    done = command("predict", models["frame"], tmp_path / "in", "--out", tmp_path / "out", check=False)
    assert {path.stem for path in (tmp_path / "out").glob("*.csv")} == set("abcd") and done.returncode
    assert all(word in done.stderr for word in ("notes.docx", "broken.mp4", "photos", "named 'twin'"))


def test_images_at_another_rate_or_origin_than_their_labels_are_refused(tmp_path):
    (frames := tmp_path / "data/case1").mkdir(parents=True)
    (tmp_path / "triplet").mkdir()
    (tmp_path / "triplet/case1.txt").write_text("".join(f"{n},1{',0' * 99}\n" for n in range(8)))
    for number in range(1, 9):
        Image.new("RGB", (4, 4)).save(frames / f"{number}.png")
    assert "numbered from 1" in tercet.check(tmp_path).problems[0].message
    for number in range(200):
        Image.new("RGB", (4, 4)).save(frames / f"{number}.png")
    checked = tercet.check(tmp_path)
    assert not checked.ok and "at 25 a second" in checked.problems[0].message


def test_a_copy_has_the_shape_that_a_player_shows(tmp_path):
    with av.open(str(path := tmp_path / "v.mpg"), "w") as file:
        stream = file.add_stream("mpeg2video", rate=25)
        stream.width, stream.height, stream.codec_context.sample_aspect_ratio = 192, 144, Fraction(4, 3)
        frames = [av.VideoFrame.from_image(Image.new("RGB", (192, 144), "red")) for _ in range(25)]
        file.mux([packet for frame in [*frames, None] for packet in stream.encode(frame)])
    write_copy(VideoFile(path), tmp_path / "copy.mp4", 1, 0, 1, [])
    with av.open(str(tmp_path / "copy.mp4")) as file:
        frame = next(file.decode(video=0))
        assert (frame.width, frame.height, frame.colorspace) == (256, 144, 1)


def test_sixteen_bit_pictures_keep_their_levels(tmp_path):
    Image.fromarray(np.array([[0, 100 * 257, 65_535]], np.uint16)).save(tmp_path / "0.png")
    assert np.asarray(read_image(tmp_path / "0.png"))[0, :, 1].tolist() == [0, 100, 255]


@pytest.mark.parametrize(("suffix", "codec"), [(".avi", "libx264"), (".avi", "mpeg4"), (".ts", "mpeg2video")])
def test_a_file_with_no_index_gives_the_same_frames_from_any_start(tmp_path, suffix, codec):
    draw(path := tmp_path / f"v{suffix}", 12, 25, codec, b_frames=2)
    for start in (0.5, 3.9, 4, 6.1, 11):
        assert numbers(path, 10, [round(10 * start), 119]) == {round(10 * start): int(25 * start), 119: 297}
