"""Runs the real Stripe CLI against a fake of its relay, into `tillhook dev`, with the commands that `dev` prints.

It prints each answer that the CLI reports, and the events that tillhook has stored, as JSON.
"""

import base64
import fcntl
import hashlib
import hmac
import json
import os
import queue
import re
import socket
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

SECRET = "whsec_of_the_stripe_cli"
PATIENCE_SECONDS = 100
WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
CONTINUATION_FRAME, TEXT_FRAME, CLOSE_FRAME, FINAL = 0, 1, 8, 0x80
SIOCGIFFLAGS, SIOCSIFFLAGS, IFF_UP, INTERFACE = 0x8913, 0x8914, 1, "16sH22x"

outgoing: queue.Queue[dict[str, Any]] = queue.Queue()
answers: queue.Queue[dict[str, Any]] = queue.Queue()


class Relay(BaseHTTPRequestHandler):
    """Grants a session, then pushes one event down each WebSocket and keeps the CLI's report of it."""

    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        session = {
            "websocket_url": f"ws://{self.headers['Host']}/relay",
            "websocket_id": "ws_1",
            "websocket_authorized_feature": "webhooks",
            "secret": SECRET,
            "reconnect_delay": 600,
            "default_version": "2026-12-16.endive",
            "latest_version": "2026-12-16.endive",
        }
        body = json.dumps(session).encode()
        self.send_response(200 if self.path == "/v1/stripecli/sessions" else 404)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self) -> None:
        if not self.path.startswith("/relay"):
            return self.send_error(404)
        accept = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + WEBSOCKET_GUID).encode()).digest()
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(accept).decode())
        self.end_headers()
        self.close_connection = True
        text = json.dumps(outgoing.get()).encode()
        self.wfile.write(struct.pack("!BBH", FINAL | TEXT_FRAME, 126, len(text)) + text)
        for message in self.messages():
            if message["type"] == "webhook_response":
                answers.put(message)

    def messages(self) -> Iterator[dict[str, Any]]:
        text = b""
        while len(head := self.rfile.read(2)) == 2 and head[0] & 15 != CLOSE_FRAME:
            length = head[1] & 127
            if length >= 126:
                length = int.from_bytes(self.rfile.read(2 if length == 126 else 8))
            mask = self.rfile.read(4)
            payload = bytes(byte ^ mask[at % 4] for at, byte in enumerate(self.rfile.read(length)))
            if head[0] & 15 in (TEXT_FRAME, CONTINUATION_FRAME):
                text += payload
                if head[0] & FINAL:
                    yield json.loads(text)
                    text = b""


def frame(body: str) -> dict[str, Any]:
    now = int(time.time())
    mac = hmac.new(SECRET.encode(), f"{now}.{body}".encode(), "sha256").hexdigest()
    headers = {"Stripe-Signature": f"t={now},v1={mac}", "Content-Type": "application/json; charset=utf-8"}
    if json.loads(body)["object"] == "v2.core.event":
        return {"type": "v2_event", "destination_id": "ed_1", "payload": body, "http_headers": headers}
    return {
        "type": "webhook_event",
        "webhook_id": "we_1",
        "webhook_conversation_id": "wc_1",
        "endpoint": {"api_version": None},
        "event_payload": body,
        "http_headers": headers,
    }


def bring_up_loopback() -> None:
    """It is down in a new network namespace."""
    with socket.socket() as handle:
        _, flags = struct.unpack(INTERFACE, fcntl.ioctl(handle, SIOCGIFFLAGS, struct.pack(INTERFACE, b"lo", 0)))
        if not flags & IFF_UP:
            fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack(INTERFACE, b"lo", flags | IFF_UP))


@contextmanager
def running(command: list[str], env: dict[str, str]) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def greeting(dev: subprocess.Popen[str]) -> str:
    text = ""
    for line in dev.stdout or []:
        text += line
        if "--all-thin" in line:
            break
    return text


def main(tillhook: str, stripe: str, *event_files: str) -> None:
    bring_up_loopback()
    relay = ThreadingHTTPServer(("127.0.0.1", 0), Relay)
    threading.Thread(target=relay.serve_forever, daemon=True).start()
    sealed = {
        "HOME": os.getcwd(),
        "STRIPE_CLI_TELEMETRY_OPTOUT": "1",
        "STRIPE_API_KEY": "sk_test_local_fake",
        "STRIPE_DEVICE_NAME": "dev",
        # Anything that the CLI would send elsewhere ends at the fake too.
        "HTTPS_PROXY": f"http://127.0.0.1:{relay.server_port}",
    }

    def against_the_fake(printed: str) -> list[str]:
        return [stripe, *printed.split()[1:], "--skip-update", "--api-base", f"http://127.0.0.1:{relay.server_port}"]

    start_dev = [tillhook, "dev", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]
    with running(start_dev, {}) as dev:
        [(variable, print_secret)] = re.findall(r"export (\w+)=\$\((stripe listen .*)\)", greeting(dev))
    secret = subprocess.check_output(against_the_fake(print_secret), env=sealed, text=True, timeout=PATIENCE_SECONDS)

    reported = []
    with running(start_dev, {variable: secret.strip()}) as dev:
        printed = greeting(dev)
        listeners = re.findall(r"^ +(stripe listen .*)$", printed, re.MULTILINE)
        for listener, file in zip(listeners, event_files, strict=True):
            outgoing.put(frame(Path(file).read_text()))
            with running(against_the_fake(listener), sealed):
                answer = answers.get(timeout=PATIENCE_SECONDS)
            reported.append([answer["status"], json.loads(answer["body"])["status"]])
        [admin] = re.findall(r"Dashboard +(http://[^/]+)", printed)
        stored = json.loads(subprocess.check_output([tillhook, "events", "--json", "--admin-url", admin], env={}))
    json.dump({"reported": reported, "stored": [event["id"] for event in stored]}, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
