"""Incidents to send, and servers on loopback to send them to."""

import json
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from birchstream.anomaly.table import as_json, as_table

MOMENT = datetime(2020, 1, 5, 12, tzinfo=UTC)


def reason(column="latency", value=900.0, strength=5.0):
    return {"column": column, "value": value, "usual": 20.0, "strength": strength, "never_seen": False, "of": "value"}


def group(id, where=(("host", "a"),), share=1.0, **fields):
    return {
        "id": id,
        "count": 10.0,
        **dict.fromkeys(("first_seen", "last_seen", "opened_at"), MOMENT),
        "closed_at": MOMENT if fields.get("state") == "closed" else None,
        "state": "open",
        "kind": "shift",
        "severity": 2.0,
        "reasons": [reason()],
        "examples": [],
        "where": [{"column": column, "value": value, "share": share} for column, value in where],
    } | fields


def opened(id, **fields):
    return {"key": f"opened-{id}", "event": "opened"} | as_json(as_table([group(id, **fields)]))[0]


def closed(id, **fields):
    return opened(id, state="closed", **fields) | {"key": f"closed-{id}", "event": "closed"}


def keys(alerts):
    return [alert["key"] for alert in alerts]


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


class Receiver(ThreadingHTTPServer):
    """Answers as `script` says, one entry for each request, and after that as `answer(body)` does.

    An answer is a status, a status with headers, "hang" or "hang up".
    """

    def __init__(self, *script):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script, self.answer = list(script), lambda body: 200
        self.requests, self.taken, self.closing = [], [], threading.Event()
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.address}/hook"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append({"time": time.monotonic(), "path": self.path, "headers": self.headers})
        answer = self.server.script.pop(0) if self.server.script else self.server.answer(body)
        if answer == "hang":
            self.server.closing.wait(30)
        if isinstance(answer, str):
            return
        status, headers = answer if isinstance(answer, tuple) else (answer, {})
        if status == 200:
            self.server.taken.append(body)
        self.send_response(status, self.path)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass
