"""A scheduler extender that shows which nodes kube-scheduler finds feasible."""

import json
import threading
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def refusing_extender():
    """Notes the nodes that pass kube-scheduler's own filters, by pod name, and refuses them all."""
    offered = defaultdict(set)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            offered[asked["Pod"]["metadata"]["name"]].update(asked["NodeNames"])
            answer = {"NodeNames": [], "FailedAndUnresolvableNodes": dict.fromkeys(asked["NodeNames"], "no")}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        address = f"http://127.0.0.1:{server.server_port}"
        try:
            yield (
                {
                    "urlPrefix": address,
                    "filterVerb": "filter",
                    "nodeCacheCapable": True,
                    "httpTimeout": "120s",
                },
                offered,
            )
        finally:
            server.shutdown()
