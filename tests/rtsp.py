"""A small RTSP camera on loopback: one unchanging picture, as H.264 over interleaved RTP."""

import re
import socketserver
import struct
import threading
import time
from contextlib import suppress
from fractions import Fraction

import av
import numpy as np

FPS = 10
SDP = "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=test\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\n"


def key_frame():
    encoder = av.CodecContext.create("libx264", "w")
    encoder.width, encoder.height, encoder.pix_fmt, encoder.time_base = 64, 48, "yuv420p", Fraction(1, FPS)
    encoder.options = {"tune": "zerolatency"}
    frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), (180, 90, 80), np.uint8), format="rgb24")
    return re.split(b"\0?\0\0\1", bytes(encoder.encode(frame)[0]))[1:]


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        with suppress(OSError):
            while self.server.is_up() and (request := self.read_request()):
                body = SDP if request.startswith("DESCRIBE") else ""
                sequence = re.search(r"CSeq: (\d+)", request)[1]
                headers = f"CSeq: {sequence}\r\nSession: 1\r\nContent-Length: {len(body)}\r\n"
                transport = "Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n" * request.startswith("SETUP")
                self.wfile.write(f"RTSP/1.0 200 OK\r\n{headers}{transport}\r\n{body}".encode())
                if request.startswith("PLAY"):
                    return self.play()

    def read_request(self):
        return "".join(iter(lambda: self.rfile.readline().decode().rstrip("\r\n") + "\n", "\n"))

    def play(self):
        units = key_frame()
        for frame in range(90 * FPS):
            if not self.server.is_up():
                return
            for number, unit in enumerate(units):
                last = number == len(units) - 1
                header = struct.pack(
                    ">BBHII", 0x80, 96 | last << 7, frame * len(units) + number, frame * 90_000 // FPS, 1
                )
                self.wfile.write(struct.pack(">cBH", b"$", 0, 12 + len(unit)) + header + unit)
            time.sleep(1 / FPS)


class RtspServer(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.port, self.down_until = self.server_address[1], 0
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def cut(self, seconds):
        self.down_until = time.monotonic() + seconds

    def is_up(self):
        return time.monotonic() > self.down_until

    def __exit__(self, *details):
        self.cut(600)
        self.shutdown()
        super().__exit__(*details)
