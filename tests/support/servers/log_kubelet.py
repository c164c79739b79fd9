"""The part of a kubelet from which a real API server fetches container logs."""

import ssl
import threading
from collections import Counter, defaultdict
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import trustme


class LogKubelet(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        trustme.CA().issue_cert("127.0.0.1").configure_cert(tls)
        self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.node_status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self.server_port}},
        }
        self.lines = defaultdict(list)
        self.followed = Counter()
        self.hang_ups = 0
        self.changed = threading.Condition()

    def write(self, pod, line):
        """All lines fall within one second, so `sinceTime` leaves none out."""
        with self.changed:
            self.lines[pod].append((b"2026-03-01T09:00:00.%09dZ " % len(self.lines[pod]), line))
            self.changed.notify_all()

    def hang_up(self):
        with self.changed:
            self.hang_ups += 1
            self.changed.notify_all()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, kubelet = urlsplit(self.path), self.server
        pod, query = url.path.split("/")[3], dict(parse_qsl(url.query))
        lines, follow = kubelet.lines[pod], query.get("follow") == "true"
        self.send_response(200)
        self.end_headers()
        with kubelet.changed, suppress(OSError):
            hang_ups, sent = kubelet.hang_ups, max(0, len(lines) - int(query.get("tailLines", len(lines))))
            kubelet.followed[pod] += follow
            while kubelet.hang_ups == hang_ups:
                for stamp, line in lines[sent:]:
                    self.wfile.write((stamp if query.get("timestamps") == "true" else b"") + line + b"\n")
                sent = len(lines)
                if not follow:
                    return
                kubelet.changed.wait()

    def log_message(self, *_):
        pass


@contextmanager
def log_kubelet():
    with LogKubelet() as kubelet:
        threading.Thread(target=kubelet.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield kubelet
        finally:
            kubelet.hang_up()
            kubelet.shutdown()
