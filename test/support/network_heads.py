"""Emulated network cameras on loopback, with fault injection."""

import base64
import contextlib
import hashlib
import select
import socket
import struct
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import parse_http_list, parse_keqv_list
from xml.etree import ElementTree

import cv2
import numpy as np
from support.cameras import PASSWORD, USER

from pan_tilt_pose.heads.emulation.mechanism import Mechanism

FAULTS = ("lost_request", "lost_reply", "late", "duplicated")
SPACES = "http://www.onvif.org/ver10/tptz/PanTiltSpaces/"
ZOOM_SPACE = "http://www.onvif.org/ver10/tptz/ZoomSpaces/PositionGenericSpace"
ENVELOPE = (
    '<s:Envelope xmlns:s="http://www.w3.org/2003/05/soap-envelope" xmlns:tt="http://www.onvif.org/ver10/schema" '
    'xmlns:ter="http://www.onvif.org/ver10/error" xmlns:d="http://www.onvif.org/ver10/device/wsdl" '
    'xmlns:m="http://www.onvif.org/ver10/media/wsdl" xmlns:p="http://www.onvif.org/ver20/ptz/wsdl">'
    "<s:Body>{}</s:Body></s:Envelope>"
)


class UdpCamera:
    """A VISCA emulator over UDP. Each of `faults` applies to one request; a late reply follows the next request."""

    def __init__(self, emulator, has_header):
        self.emulator, self.faults, self.datagrams, self.sequence = emulator, [], [], None
        self._has_header, self._is_closed = has_header, False
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.bind(("127.0.0.1", 0))
        self.url = f"{'udp' if has_header else 'udp+raw'}://127.0.0.1:{self._socket.getsockname()[1]}"
        self._thread = threading.Thread(target=self._serve_requests)
        self._thread.start()

    def close(self):
        self._is_closed = True
        self._thread.join()
        self._socket.close()

    def _serve_requests(self):
        late_replies = []
        while not self._is_closed:
            if select.select([self._socket], [], [], 0.05)[0]:
                datagram, sender = self._socket.recvfrom(64)
                self.datagrams.append(datagram)
                fault = self.faults.pop(0) if self.faults else None
                replies = [] if fault == "lost_request" else self._make_replies(datagram)
                for reply in late_replies + replies * {None: 1, "duplicated": 2}.get(fault, 0):
                    self._socket.sendto(reply, sender)
                late_replies = replies if fault == "late" else []

    def _make_replies(self, datagram):
        if not self._has_header:
            return [self.emulator.respond(datagram)]
        (payload_type, size, sequence), payload = struct.unpack_from(">HHI", datagram), datagram[8:]
        if payload_type == 0x0200:
            self.sequence = 0
            return [struct.pack(">HHI", 0x0201, 1, sequence) + b"\x01"]
        if self.sequence is None or sequence <= self.sequence:
            return [struct.pack(">HHI", 0x0200, 2, sequence) + b"\x0f\x01"]
        assert (payload_type, size) == (0x0110 if payload[1] == 9 else 0x0100, len(payload))
        self.sequence, packets = sequence, self.emulator.respond(payload).split(b"\xff")[:-1]
        return [struct.pack(">HHI", 0x0111, len(packet) + 1, sequence) + packet + b"\xff" for packet in packets]


class OnvifCamera(ThreadingHTTPServer):
    """Its MoveStatus is always MOVING. With `render(angles, zoom)`, /video is an MJPEG stream."""

    def __init__(self, login="digest", in_degrees=False, degrees_per_count=(180, 45), backlash=0.0, render=None):
        super().__init__(("127.0.0.1", 0), _OnvifHandler)
        self.mechanism, self.lens, self.login, self.render = Mechanism(backlash), Mechanism(), login, render
        self.faults, self.operations, self.failed_login_count, self.is_closed = [], [], 0, False
        self.url = f"http://{USER}:{PASSWORD}@127.0.0.1:{self.server_port}"
        self._space = SPACES + ("SphericalPositionSpaceDegrees" if in_degrees else "PositionGenericSpace")
        self._scale = np.radians((1, 1) if in_degrees else degrees_per_count) * (-1, 1)
        self._ranges = [(0, 360), (-90, 30)] if in_degrees else [(-1, 1), (-1, 1)]
        self._period = np.array([360, 0] if in_degrees else [0, 0])
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self.is_closed = True
        self.shutdown()
        self.server_close()

    def get_zoom(self):
        return self.lens.get_motor_angles()[0]

    def execute_request(self, request):
        """Returns the reply's body."""
        operation = request.tag.partition("}")[2]
        self.operations.append(operation)
        if operation == "GetServices":
            services = ("ver10/media", "ver20/ptz")
            body = "".join(
                f"<d:Service><d:Namespace>http://www.onvif.org/{name}/wsdl</d:Namespace>"
                f"<d:XAddr>http://127.0.0.1:{self.server_port}/{name}</d:XAddr></d:Service>"
                for name in services
            )
            return f"<d:GetServicesResponse>{body}</d:GetServicesResponse>"
        if operation == "GetProfiles":
            return (
                '<m:GetProfilesResponse><m:Profiles token="main"><tt:Name>main</tt:Name><tt:PTZConfiguration token="c">'
                "<tt:Name>c</tt:Name><tt:UseCount>1</tt:UseCount><tt:NodeToken>node</tt:NodeToken>"
                "</tt:PTZConfiguration></m:Profiles></m:GetProfilesResponse>"
            )
        if operation == "GetNode":
            x, y, zoom = (f"<tt:Min>{low}</tt:Min><tt:Max>{high}</tt:Max>" for low, high in (*self._ranges, (0, 1)))
            body = (
                f'<p:PTZNode token="node"><tt:SupportedPTZSpaces><tt:AbsolutePanTiltPositionSpace>'
                f"<tt:URI>{self._space}</tt:URI><tt:XRange>{x}</tt:XRange><tt:YRange>{y}</tt:YRange>"
                f"</tt:AbsolutePanTiltPositionSpace><tt:AbsoluteZoomPositionSpace><tt:URI>{ZOOM_SPACE}</tt:URI>"
                f"<tt:XRange>{zoom}</tt:XRange></tt:AbsoluteZoomPositionSpace></tt:SupportedPTZSpaces>"
                "<tt:MaximumNumberOfPresets>8</tt:MaximumNumberOfPresets><tt:HomeSupported>true</tt:HomeSupported>"
                "</p:PTZNode>"
            )
        elif request.findtext("{*}ProfileToken") != "main":
            return make_fault("NoProfile")
        elif operation == "GetStatus":
            x, y = self.mechanism.get_motor_angles() / self._scale
            body = (
                f'<p:PTZStatus><tt:Position><tt:PanTilt x="{x + self._period[0] * (x < 0):.6f}" y="{y:.6f}" '
                f'space="{self._space}"/><tt:Zoom x="{self.get_zoom():.4f}"/></tt:Position><tt:MoveStatus>'
                "<tt:PanTilt>MOVING</tt:PanTilt></tt:MoveStatus><tt:UtcTime>2027-01-01T00:00:00Z</tt:UtcTime>"
                "</p:PTZStatus>"
            )
        elif operation == "AbsoluteMove":
            counts = np.array([float(request.find("{*}Position/{*}PanTilt").get(key)) for key in "xy"])
            if not all(low <= count <= high for count, (low, high) in zip(counts, self._ranges, strict=True)):
                return make_fault("InvalidPosition")
            self.mechanism.move((counts - self._period * (counts > 180)) * self._scale, np.radians([120, 120]))
            if (zoom := request.find("{*}Position/{*}Zoom")) is not None:
                self.lens.move((float(zoom.get("x")), 0), (2, 2))
            body = ""
        else:
            assert operation == "Stop"
            self.mechanism.halt()
            self.lens.halt()
            body = ""
        return f"<p:{operation}Response>{body}</p:{operation}Response>"


def make_fault(subcode):
    """Its reason echoes the password, as a careless camera might."""
    return (
        f"<s:Fault><s:Code><s:Value>s:Sender</s:Value><s:Subcode><s:Value>ter:{subcode}</s:Value></s:Subcode></s:Code>"
        f'<s:Reason><s:Text xml:lang="en">{PASSWORD}</s:Text></s:Reason></s:Fault>'
    )


class _OnvifHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        camera, envelope = self.server, ElementTree.fromstring(self.rfile.read(int(self.headers["Content-Length"])))
        if not (self._has_valid_digest() if camera.login == "digest" else _has_valid_token(envelope)):
            has_credentials = "Authorization" in self.headers or envelope.find(".//{*}Password") is not None
            camera.failed_login_count += has_credentials
            return (
                self._send_reply(401, "")
                if camera.login == "digest"
                else self._send_reply(400, make_fault("NotAuthorized"))
            )
        fault = camera.faults.pop(0) if camera.faults else None
        if fault == "lost_request":
            return None
        body = (
            make_fault("InvalidPosition")
            if fault == "rejected"
            else camera.execute_request(envelope.find("{*}Body")[0])
        )
        time.sleep(0.6 if fault == "late" else 0)
        for _ in range({"lost_reply": 0, "duplicated": 2}.get(fault, 1)):
            self._send_reply(400 if "s:Fault" in body else 200, body)
        return None

    def do_GET(self):
        camera = self.server
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=next")
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            while not camera.is_closed:
                image = camera.render(camera.mechanism.get_true_angles(), camera.get_zoom())
                jpeg = cv2.imencode(".jpg", image)[1].tobytes()
                self.wfile.write(
                    b"--next\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (len(jpeg), jpeg)
                )
                time.sleep(0.05)

    def log_message(self, *_):
        pass

    def _has_valid_digest(self):
        def compute_hash(*parts):
            return hashlib.md5(":".join(parts).encode()).hexdigest()

        keys = parse_keqv_list(parse_http_list(self.headers.get("Authorization", "").removeprefix("Digest ")))
        secret, request = compute_hash(USER, "camera", PASSWORD), compute_hash("POST", self.path)
        return keys and keys["response"] == compute_hash(secret, "abc", keys["nc"], keys["cnonce"], "auth", request)

    def _send_reply(self, status, body):
        content = ENVELOPE.format(body).encode() if body else b""
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            if status == 401:
                self.send_header("WWW-Authenticate", 'Digest realm="camera", nonce="abc", qop="auth"')
            self.send_header("Content-Type", "application/soap+xml")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)


def _has_valid_token(envelope):
    user, digest, nonce, created = (
        envelope.findtext(f".//{{*}}{tag}", "") for tag in ("Username", "Password", "Nonce", "Created")
    )
    expected = hashlib.sha1(base64.b64decode(nonce) + (created + PASSWORD).encode()).digest()
    return user == USER and base64.b64decode(digest) == expected
