import shutil
import struct

import av
import numpy as np
import pytest
import torch
from helpers import write_video
from PIL import Image

from tercet import TercetError
from tercet.data.inputs import find_sources
from tercet.media.encode import video_writer
from tercet.media.images import resize
from tercet.media.sources import FrameFolder, VideoFile
from tercet.media.stream import printable
from tercet.media.video import decode, to_image


def levels(path, fps=1, wanted=None):
    return {n: float(image.mean()) for n, image in VideoFile(path).read(fps, np.asarray, wanted)}


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_each_sample_is_the_frame_on_screen_at_its_time(tmp_path, seed, suffix):
    random = np.random.default_rng(seed)
    times = np.append(0, np.cumsum(random.choice([0.04, 0.11, 0.7, 2.3], 40))).round(2)
    shades, fps = random.permutation(41) * 6, random.choice([0.5, 1, 2])
    found = levels(write_video(tmp_path / f"v{suffix}", times, shades), fps)
    assert list(found) == list(range(len(found)))
    assert len(found) >= int(times[-1] * fps) + 1
    for number, level in found.items():
        assert level == pytest.approx(shades[np.flatnonzero(times <= number / fps + 1e-6)[-1]], abs=2.5)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_time_counts_from_the_first_frame(tmp_path, suffix):
    path = write_video(tmp_path / f"v{suffix}", 7.4 + np.arange(100) / 25, np.arange(100) // 25 * 60)
    assert levels(path) == pytest.approx({0: 0, 1: 60, 2: 120, 3: 180}, abs=2.5)
    assert VideoFile(path).frame_ids(1).tolist() == [0, 1, 2, 3]


def test_a_long_video_at_29_97_does_not_drift(tmp_path):
    times = np.arange(6000) * 1001 / 30_000
    found = levels(write_video(tmp_path / "v.mp4", times, np.arange(6000) % 40 * 6, size=(16, 16), rate=30))
    assert found[199] == pytest.approx(int(199 * 30_000 / 1001) % 40 * 6, abs=2.5)


def test_seeking_gives_the_frames_that_reading_through_gives(tmp_path):
    options = {"crf": "8", "g": "30", "bf": "2"}
    path = write_video(tmp_path / "v.mp4", 3 + np.arange(1000) / 5, np.arange(1000) * 7 % 250, options=options, rate=5)
    everything, wanted = levels(path), [2, 3, 61, 62, 130, 199]
    assert levels(path, wanted=wanted) == {number: everything[number] for number in wanted}


@pytest.mark.parametrize("fps", [1, 2.5, 7])
def test_skipping_unneeded_frames_changes_no_sample(tmp_path, fps):
    random = np.random.default_rng(0)
    times, pictures = 2 + np.cumsum(random.choice([0.03, 0.04, 0.3], 300)), random.integers(0, 256, (300, 48, 64, 3))
    path = write_video(tmp_path / "v.mp4", times, pictures, options={"bf": "3", "x264-params": "b-adapt=0:scenecut=0"})
    everything = list(decode(path))
    assert len(everything) == 300 > len(list(decode(path, fps=fps)))
    for number, pixels in VideoFile(path).read(fps, np.asarray):
        on_screen = [shown for shown in everything if shown.start <= number / fps + 1e-3][-1]
        np.testing.assert_array_equal(pixels, to_image(on_screen.frame))


def test_ten_bit_video_has_the_same_levels(tmp_path):
    path = write_video(tmp_path / "v.mp4", [0, 1], [40, 200], pixels="yuv420p10le")
    assert levels(path) == pytest.approx({0: 40, 1: 200}, abs=3)


def test_a_rotated_video_comes_out_upright(tmp_path):
    picture = np.zeros((48, 64, 3), np.uint8)
    picture[:8] = 255
    path = write_video(tmp_path / "v.mp4", [0], [picture])
    content = path.read_bytes()
    matrix = content.index(b"tkhd") + 44
    clockwise = struct.pack(">9i", 0, 1 << 16, 0, -1 << 16, 0, 0, 0, 0, 1 << 30)
    path.write_bytes(content[:matrix] + clockwise + content[matrix + 36 :])
    ((_, image),) = VideoFile(path).read(1, np.asarray)
    assert image.shape == (64, 48, 3)
    assert image[:, -6:].mean() > 240 and image[:, :36].mean() < 10


def test_an_interlaced_frame_shows_one_instant(tmp_path):
    combed = np.zeros((48, 64, 3), np.uint8)
    combed[1::2] = 220
    path = write_video(tmp_path / "v.mp4", [0, 0.04], [combed] * 2, options={"crf": "4", "x264-params": "tff=1"})
    with av.open(str(path)) as file:
        assert next(file.decode(video=0)).interlaced_frame
    ((_, image),) = VideoFile(path).read(1, np.asarray)
    assert image.shape == (48, 64, 3) and image.std() < 3


def test_a_truncated_video_is_an_error_and_not_a_shorter_result(tmp_path, video_data):
    content = next((video_data / "videos").iterdir()).read_bytes()
    (tmp_path / "cut.mp4").write_bytes(content[: len(content) // 2])
    with pytest.raises(TercetError, match=r"cut\.mp4"):
        levels(tmp_path / "cut.mp4")


def test_real_videos(real):
    assert len(levels(real / "videos/cholecystectomy-480p.mp4")) == 32
    assert len(levels(real / "videos/laparoscopy-720p-with-audio.mp4")) == 10
    with pytest.raises(TercetError, match="no video stream"):
        levels(real / "videos/no-video-stream.mp4")


def folder_of(path, *names):
    path.mkdir(parents=True)
    for name in names:
        Image.new("RGB", (8, 8)).save(path / name)
    return path


def test_frames_are_known_by_their_ids_and_strays_are_set_aside(tmp_path):
    names = "10.png", "9.JPG", "000011.jpeg", "10 (1).png", "10 copy 2.png", "cover.png"
    folder = FrameFolder.scan(folder_of(tmp_path / "v", *names))
    assert folder.frame_ids(1).tolist() == [9, 10, 11]
    assert set(folder.strays) == set(names[3:])


@pytest.mark.parametrize("names", [("1.png", "01.jpg"), ("a_1.png", "b_2.png")])
def test_ambiguous_frame_folders_are_refused(tmp_path, names):
    with pytest.raises(TercetError, match=r"same frame|more than one series"):
        FrameFolder.scan(folder_of(tmp_path / "v", *names))


def test_inputs_of_every_kind_and_two_with_one_name(tmp_path, frames_data):
    folder_of(tmp_path / "in/frames", "1.png")
    video = write_video(tmp_path / "in/2024/clip.MP4", [0])
    assert set(find_sources([tmp_path / "in"])) == {"frames", "clip"}
    assert set(find_sources([tmp_path / "in/frames", video, frames_data])) >= {"frames", "clip", "case0"}
    with pytest.raises(TercetError, match="all named"):
        find_sources([video, write_video(tmp_path / "Clip.mkv", [0])])


def test_a_fingerprint_follows_content_and_not_name(tmp_path):
    one, other = write_video(tmp_path / "a.mp4", [0], [10]), write_video(tmp_path / "b.mp4", [0], [90])
    assert VideoFile(one).fingerprint == VideoFile(shutil.copy(one, tmp_path / "c.mp4")).fingerprint
    assert VideoFile(one).fingerprint != VideoFile(other).fingerprint


@pytest.mark.parametrize(
    "address",
    [
        "rtsp://me:secret@127.0.0.1:554/a",
        "rtsp://me:se@secret@127.0.0.1/a",
        "rtsp://me:secret/x#y@127.0.0.1/a",
        "rtsp://127.0.0.1/a?password=secret",
        "rtsp://127.0.0.1/a?password=x@secret",
        "rtsp://127.0.0.1/user=me_password=secret_channel=1",
        "rtsp:/me:secret@127.0.0.1",
    ],
)
def test_no_password_is_printable(address):
    assert "secret" not in printable(address)


@pytest.mark.parametrize(
    ("size", "matrix", "tag"),
    [((1280, 720), 709, 2), ((1280, 720), 709, 1), ((64, 48), 709, 1), ((64, 48), 601, 2), ((1280, 720), 601, 6)],
)
def test_colours_follow_the_tag_or_else_the_size(tmp_path, size, matrix, tag):
    (red, green, blue), (of_red, of_blue) = (200, 60, 50), {709: (0.2126, 0.0722), 601: (0.299, 0.114)}[matrix]
    luma = of_red * red + (1 - of_red - of_blue) * green + of_blue * blue
    chroma = [128 + 112 / 255 * (level - luma) / (1 - share) for level, share in ((blue, of_blue), (red, of_red))]
    planes = np.repeat(np.rint([16 + 219 / 255 * luma, *chroma]), np.prod(size) // 4 * np.array([4, 1, 1]))
    with av.open(str(tmp_path / "v.mp4"), "w") as file:
        stream = file.add_stream("libx264", rate=1, options={"crf": "1", "preset": "ultrafast"})
        stream.width, stream.height, stream.codec_context.colorspace = *size, tag
        frame = av.VideoFrame.from_ndarray(planes.astype(np.uint8).reshape(-1, size[0]), format="yuv420p")
        file.mux([*stream.encode(frame), *stream.encode()])
    ((_, image),) = VideoFile(tmp_path / "v.mp4").read(1, lambda image: image)
    assert image.getpixel((9, 9)) == pytest.approx((red, green, blue), abs=3)
    with video_writer(tmp_path / "copy.mp4", 1) as write:
        write(image, 0)
        write(next(decode(tmp_path / "v.mp4")).frame, 1)
    for shown in decode(tmp_path / "copy.mp4"):
        assert shown.frame.colorspace == 1
        assert to_image(shown.frame).getpixel((9, 9)) == pytest.approx((red, green, blue), abs=5)


@pytest.mark.parametrize("shape", [(48, 85), (9, 7)])
def test_the_plain_resize_blends_the_four_nearest_pixels(shape):
    pixels = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    literal = torch.nn.functional.interpolate(torch.tensor(pixels).permute(2, 0, 1)[None].double(), 16, mode="bilinear")
    np.testing.assert_allclose(resize(Image.fromarray(pixels), 16, False), literal[0].permute(1, 2, 0), atol=0.501)
