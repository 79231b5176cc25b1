"""Emulators of the heads that the simulator does not use, fault injection, and a recording driver."""

import math
import select
import socket
import struct
import threading
import time
from contextlib import closing, contextmanager
from types import SimpleNamespace

import numpy as np
import serial
from serial import rfc2217

from pan_tilt_pose.heads.command import Command, CommandState, Waypoint
from pan_tilt_pose.heads.driver import Driver
from pan_tilt_pose.heads.emulation.mechanism import Mechanism
from pan_tilt_pose.heads.emulation.terminal import PseudoTerminal
from pan_tilt_pose.heads.mapping import HeadConfig

MOTOR_SPEEDS = np.radians([300.0, 300.0])


class PelcoEmulator:
    """Clockwise and downwards are positive. Pans along the shortest path; acknowledges commands in four bytes."""

    def __init__(self, answers=True):
        self.mechanism, self.answers, self._buffer = Mechanism(), answers, b""
        self.zoom_count = 0

    def respond(self, received):
        self._buffer, replies = self._buffer + received, b""
        while len(self._buffer) >= 7:
            packet = self._buffer[:7]
            valid = packet[:2] == b"\xff\x01" and sum(packet[1:6]) % 256 == packet[6]
            self._buffer = self._buffer[7 if valid else 1 :]
            replies += self._execute(packet[3], int.from_bytes(packet[4:6], "big")) if valid else b""
        return replies if self.answers else b""

    def _execute(self, command, value):
        if command in (0x51, 0x53):
            angle = -math.degrees(self.mechanism.get_motor_angles()[int(command == 0x53)])
            body = struct.pack(">BBBH", 1, 0, command + 8, round(100 * angle) % 36000)
            return b"\xff" + body + bytes([sum(body) % 256])
        if command == 0x55:
            body = struct.pack(">BBBH", 1, 0, 0x5D, self.zoom_count)
            return b"\xff" + body + bytes([sum(body) % 256])
        if command == 0x4F:
            self.zoom_count = value
        elif command in (0x4B, 0x4D):
            target = self.mechanism.target.copy()
            target[int(command == 0x4D)] = -math.radians((value - 36000 * (value > 18000)) / 100)
            pan = self.mechanism.get_motor_angles()[0]
            target[0] = pan + math.remainder(target[0] - pan, math.tau)
            self.mechanism.move(target, MOTOR_SPEEDS)
        elif command == 0:
            self.mechanism.halt()
        return bytes([0xFF, 1, 0, 1])


class FeetechEmulator:
    """Two STS3215s, with ids 1 and 2. Their goals and speeds are stale until written."""

    STEP = math.tau / 4096

    def __init__(self):
        self.mechanism, self._buffer, self.tables = Mechanism(), b"", {1: bytearray(71), 2: bytearray(71)}
        for table in self.tables.values():
            struct.pack_into("<H4xHH", table, 3, 777, 500, 3500)
        self._speeds = MOTOR_SPEEDS.copy()

    def respond(self, received):
        self._buffer, replies = self._buffer + received, b""
        while len(self._buffer) > 4 and len(self._buffer) >= (size := 4 + self._buffer[3]):
            packet, self._buffer = self._buffer[:size], self._buffer[size:]
            if packet[2] in self.tables and sum(packet[2:]) % 256 == 255:
                data = self._execute(packet[2], packet[4], packet[5], packet[6:-1])
                body = bytes([packet[2], len(data) + 2, 0]) + data
                replies += b"\xff\xff" + body + bytes([255 - sum(body) % 256])
        return replies

    def _execute(self, servo, instruction, address, data):
        table, axis = self.tables[servo], servo - 1
        struct.pack_into("<H", table, 56, round(self.mechanism.get_motor_angles()[axis] / self.STEP) + 2048)
        if instruction == 2:
            return table[address : address + data[0]]
        table[address : address + len(data)] = data
        if table[40]:
            (goal, speed), target = struct.unpack_from("<H2xH", table, 42), self.mechanism.target.copy()
            target[axis], self._speeds[axis] = (goal - 2048) * self.STEP, (speed or 1e6) * self.STEP
            self.mechanism.move(target, self._speeds)
        return b""


class DynamixelEmulator:
    """Two XL430s, with ids 1 and 2. Their goals are stale until written, and they move only under torque."""

    PULSE = math.tau / 4096

    def __init__(self, drive_mode=0):
        self.mechanism, self._buffer, self.tables = Mechanism(), b"", {1: bytearray(147), 2: bytearray(147)}
        for table in self.tables.values():
            for layout, address, *values in (("<H", 0, 1060), ("BB", 10, drive_mode, 3), ("<ii", 48, 3076, 1020)):
                struct.pack_into(layout, table, address, *values)
        self._speeds = MOTOR_SPEEDS.copy()
        self.revolutions = np.zeros(2, int)  # counted while torque is off
        self.started_moves = []  # goal and speed, in pulses

    @staticmethod
    def encode_packet(servo, body):
        packet, crc = b"\xff\xff\xfd\x00" + struct.pack("<BH", servo, len(body) + 2) + body, 0
        for byte in packet:
            crc ^= byte << 8
            for _ in range(8):
                crc = (crc << 1 ^ (0x8005 if crc & 0x8000 else 0)) & 0xFFFF
        return packet + struct.pack("<H", crc)

    def respond(self, received):
        self._buffer, replies = self._buffer + received, b""
        while len(self._buffer) >= 7 and len(self._buffer) >= (size := 7 + self._buffer[5]):
            packet, self._buffer = self._buffer[:size], self._buffer[size:]
            servo, body = packet[4], packet[7:-2]
            if servo in self.tables and packet == self.encode_packet(servo, body):
                replies += self.encode_packet(servo, b"\x55" + self._execute(servo, body[0], body[1], body[3:]))
        return replies

    def _execute(self, servo, instruction, address, data):
        table, axis = self.tables[servo], servo - 1
        present = round(self.mechanism.get_motor_angles()[axis] / self.PULSE) + 2048
        struct.pack_into("<i", table, 132, present + (0 if table[64] else 4096 * self.revolutions[axis]))
        if instruction == 2:
            return b"\0" + table[address : address + data[0]]
        if address == 116 and not 1020 <= int.from_bytes(data, "little") <= 3076:
            return b"\6"  # data limit error
        table[address : address + len(data)] = data
        if table[64] and address in (64, 116):
            (profile, goal), target = struct.unpack_from("<ii", table, 112), self.mechanism.target.copy()
            target[axis] = (goal - 2048) * self.PULSE
            timed = max(abs(goal - present), 1) * 1000 / max(profile, 1)
            pulses_a_second = timed if table[10] & 4 else profile * 0.229 * 4096 / 60 or 1e6
            self.started_moves.append((goal, pulses_a_second))
            self._speeds[axis] = pulses_a_second * self.PULSE
            self.mechanism.move(target, self._speeds)
        return b"\0"


class EmulatedPort(PseudoTerminal):
    """Records an emulator's input, and injects faults into its replies."""

    def __init__(self, emulator, symlink=None):
        self.emulator, self.received_bytes, self._faults = emulator, b"", []
        super().__init__(self._respond_with_faults, symlink)

    def inject_fault(self, fault, request=b""):
        """The next reply to something that contains `request` becomes `fault(reply)`, which may sleep."""
        self._faults.append((request, fault))

    def _respond_with_faults(self, received):
        self.received_bytes += received
        reply = self.emulator.respond(received)
        if self._faults and self._faults[0][0] in received:
            return self._faults.pop(0)[1](reply)
        return reply


def delay_reply(seconds):
    return lambda reply: time.sleep(seconds) or reply


@contextmanager
def serve_tcp(emulator, banner):
    """The pyserial URL of an emulator on loopback, for one connection. It ignores input while it prints its banner."""

    def serve():
        with server.accept()[0] as connection:
            time.sleep(0.05)
            if banner and select.select([connection], [], [], 0)[0]:
                connection.recv(4096)
            connection.sendall(banner)
            while received := connection.recv(4096):
                connection.sendall(emulator.respond(received))

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        yield f"socket://127.0.0.1:{server.getsockname()[1]}"


@contextmanager
def serve_rfc2217(emulator):
    """The pyserial URL of an emulator behind an RFC 2217 server on loopback, such as ser2net, for one connection."""

    def serve():
        with server.accept()[0] as connection, serial.serial_for_url("loop://") as port:
            telnet = rfc2217.PortManager(port, SimpleNamespace(write=connection.sendall))
            while received := connection.recv(4096):
                connection.sendall(b"".join(telnet.escape(emulator.respond(b"".join(telnet.filter(received))))))

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        yield f"rfc2217://127.0.0.1:{server.getsockname()[1]}"


def make_config(limit_deg=170, speed_deg=300, signs=(1, 1), scales=(0, 0), zero=(0, 0)):
    limit = np.radians([limit_deg, limit_deg])
    return HeadConfig(-limit, limit, math.radians(speed_deg), np.array(signs), np.array(scales), np.array(zero))


def wait_until(condition, timeout=15.0):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)
    return result


def wait_for_outcome(command):
    wait_until(lambda: command.state is not CommandState.MOVING)
    return command.state


class RecordingDriver(Driver):
    """Keeps the joint states it publishes."""

    def __init__(self, head, config=None, loop=None):
        self.states = []
        super().__init__(head, config or make_config(), 100.0, lambda *state: self.states.append(state), loop)

    def move_to(self, *angles_deg, zoom=None):
        self.execute_trajectory([Waypoint(np.radians(angles_deg), zoom=zoom)], command=(command := Command()))
        return command

    def wait_for_angles(self, *angles_deg):
        wait_until(lambda: self.states and np.allclose(np.degrees(self.states[-1][1][:2]), angles_deg, atol=0.05))

    def wait_for_polls(self, count=5):
        expected_count = len(self.states) + count
        wait_until(lambda: len(self.states) >= expected_count)


@contextmanager
def start_driver(head, config=None, loop=None):
    with closing(RecordingDriver(head, config, loop)) as driver:
        wait_until(lambda: driver.mapping)
        yield driver
