"""A webhook on loopback, for Apprise's json:// URLs."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "s3cr3t"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        hook = self.server
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = hook.status
        hook.attempts.append(message)
        hook.answering.wait()
        if status == 200:
            hook.messages.append(message)
        self.send_response(status)
        self.send_header("Content-Length", str(len(self.path)))
        self.end_headers()
        self.wfile.write(self.path.encode())  # as services do, it repeats the secret

    def log_message(self, *_):
        pass


@contextmanager
def receiver():
    """Set `status` to make it refuse, and clear `answering` to make it hang."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as hook:
        hook.status, hook.attempts, hook.messages = 200, [], []
        hook.answering = threading.Event()
        hook.answering.set()
        hook.url = f"json://me:{SECRET}@127.0.0.1:{hook.server_port}/{SECRET}?+X-Key={SECRET}"
        threading.Thread(target=hook.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield hook
        finally:
            hook.answering.set()
            hook.shutdown()
