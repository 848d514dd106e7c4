"""Awards loyalty points, once for each idempotency key. Usage: handler.py DATABASE [PORT]"""

import json
import sqlite3
import sys
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SCHEMA = """
create table if not exists balances (customer text primary key, points integer not null);
create table if not exists replies (key text primary key, request blob not null, reply text not null);
"""


def award(db: sqlite3.Connection, request: bytes) -> str:
    """Your own work. It must not commit, and raises ValueError to refuse the request."""
    match json.loads(request):
        case {"customer": str(customer), "points": int(points)}:
            db.execute("insert or ignore into balances values (?, 0)", (customer,))
            db.execute("update balances set points = points + ? where customer = ?", (points, customer))
            (balance,) = db.execute("select points from balances where customer = ?", (customer,)).fetchone()
            return json.dumps({"balance": balance})
    raise ValueError("expected a customer and a whole number of points")


def once(key: str, request: bytes) -> str:
    # The work and its key commit together, so a crash leaves both or neither.
    with closing(sqlite3.connect(sys.argv[1])) as db, db:
        db.execute("begin immediate")  # a second request with this key waits here
        known = db.execute("select request, reply from replies where key = ?", (key,)).fetchone()
        if known and known[0] != request:
            raise ValueError("this key came with another request")
        reply: str = known[1] if known else award(db, request)
        db.execute("insert or ignore into replies values (?, ?, ?)", (key, request, reply))
        return reply


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        # Any other exception drops the connection, and Oncebox then sends the request again.
        try:
            request = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if not (key := self.headers.get("Idempotency-Key")):
                raise ValueError("the header Idempotency-Key is missing")
            status, reply = 200, once(key, request)
        except ValueError as refusal:
            status, reply = 422, json.dumps({"error": str(refusal)})
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply.encode())


class Server(ThreadingHTTPServer):
    request_queue_size = 256  # Oncebox opens many connections at once


if __name__ == "__main__":
    with closing(sqlite3.connect(sys.argv[1])) as setup:
        setup.executescript(SCHEMA)
    Server(("127.0.0.1", int(sys.argv[2]) if sys.argv[2:] else 8080), Handler).serve_forever()
