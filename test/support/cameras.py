"""Video files and password-protected network cameras on loopback."""

import base64
import contextlib
import socket
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2
import numpy as np
import yaml
from support.heads import wait_until

USER, PASSWORD = "viewer", "hunter2secret"


def write_video(path, frames, rate=30):
    """Frame `n` is grey level 10 n all over."""
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), rate, (160, 120))
    for index in range(frames):
        writer.write(np.full((120, 160, 3), 10 * index, np.uint8))
    writer.release()
    return path


@contextlib.contextmanager
def serve_mjpeg():
    """Yields its URL, and an event that keeps it streaming while it is set."""
    online = threading.Event()
    jpeg = cv2.imencode(".jpg", np.full((120, 160, 3), 90, np.uint8))[1].tobytes()
    part = b"--next\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (len(jpeg), jpeg)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            is_authorized = (
                self.headers["Authorization"] == "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
            )
            self.send_response(503 if not online.is_set() else 200 if is_authorized else 401)
            self.send_header("WWW-Authenticate", 'Basic realm="camera"')
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=next")
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                while is_authorized and online.is_set():
                    self.wfile.write(part)
                    time.sleep(0.02)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://{USER}:{PASSWORD}@127.0.0.1:{server.server_port}/video?key={PASSWORD}", online
        finally:
            online.clear()
            server.shutdown()


@contextlib.contextmanager
def run_process(command, **options):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def serve_rtsp(directory):
    """Yields the URL of a path on a MediaMTX server that speaks RTSP over TCP on loopback, and nothing else."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        address = unused.getsockname()
    user = {"user": USER, "pass": PASSWORD, "permissions": [{"action": "publish"}, {"action": "read"}]}
    settings = dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False)
    settings.update(rtspAddress=f"127.0.0.1:{address[1]}", rtspTransports=["tcp"], authInternalUsers=[user])
    (directory / "mediamtx.yml").write_text(yaml.safe_dump(settings | {"paths": {"all_others": None}}))

    def is_listening():
        with socket.socket() as client:
            return client.connect_ex(address) == 0

    with run_process(["mediamtx", "mediamtx.yml"], cwd=directory):
        wait_until(is_listening)
        yield f"rtsp://{USER}:{PASSWORD}@127.0.0.1:{address[1]}/camera"


@contextlib.contextmanager
def publish_rtsp(url):
    """Publishes H.264 at 30 Hz. Yields the time of each frame; `decode_frame_index` finds the index."""
    command = "ffmpeg -probesize 32 -f rawvideo -pix_fmt gray -s 320x240 -r 30 -i - -c:v libx264 -preset ultrafast"
    command += " -tune zerolatency -g 15 -pix_fmt yuv420p -threads 1 -f rtsp -rtsp_transport tcp"
    capture_times, start_time = [], time.time()

    def write_frames():
        with contextlib.suppress(OSError, ValueError):
            while True:
                capture_times.append(start_time + len(capture_times) / 30)
                time.sleep(max(capture_times[-1] - time.time(), 0))
                bits = (len(capture_times) - 1) >> np.arange(16) & 1
                encoder.stdin.write(np.tile(np.repeat(255 * bits, 20).astype(np.uint8), 240))

    with run_process([*command.split(), url], stdin=subprocess.PIPE, bufsize=0) as encoder:
        threading.Thread(target=write_frames, daemon=True).start()
        yield capture_times


def decode_frame_index(grey):
    return int((grey[120, 10::20] > 128) @ (1 << np.arange(16)))
