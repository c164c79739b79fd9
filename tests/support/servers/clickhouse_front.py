"""As much of ClickHouse's HTTP interface as the client uses, in front of chDB, which has none."""

import base64
import email
import re
import tempfile
from contextlib import closing
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit

import chdb
from clickhouse_connect.driver._backend.chdb_backend import CHDB_TRANSPORT_SETTINGS

USER, PASSWORD = "accountant", "s3cret/pass@word"


class QuietHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size))
            self.rfile.readline()
        self.rfile.readline()
        return b"".join(chunks)

    def respond(self, status, content, headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)


class ClickHouseFront(QuietHandler):
    """Its server has `engine`, the path of chDB, and `spoil`, through which each good answer passes.

    It may have `readonly`, the account's value of that setting.
    """

    disable_nagle_algorithm = True

    def do_POST(self):
        if len(self.path) > 8192:  # As nginx does by default.
            self.body()
            return self.respond(414, b"URI Too Long")
        options = dict(parse_qsl(urlsplit(self.path).query, keep_blank_values=True))
        body = self.body()
        if self.headers.get_content_type() == "multipart/form-data":
            # The client sends long parameters, and then the query too, as a form.
            form = email.message_from_bytes(
                f"Content-Type: {self.headers['Content-Type']}\n\n".encode() + body
            )
            for part in form.get_payload():
                options[part.get_param("name", header="Content-Disposition")] = part.get_payload(
                    decode=True
                ).decode()
            body = b""
        if (
            self.headers.get("Authorization")
            != f"Basic {base64.b64encode(f'{USER}:{PASSWORD}'.encode()).decode()}"
        ):
            return self.refuse(
                403, "Code: 516. DB::Exception: Authentication failed. (AUTHENTICATION_FAILED)"
            )
        try:
            return self.respond(200, self.server.spoil(self.run(options, body)))
        except RuntimeError as error:
            return self.refuse(500, str(error))

    def refuse(self, status, message):
        self.respond(
            status, message.encode(), {"X-ClickHouse-Exception-Code": re.search(r"Code: (\d+)", message)[1]}
        )

    def run(self, options, body):
        statement = options.pop("query", "").encode() + body
        parameters = {name[6:]: options.pop(name) for name in list(options) if name.startswith("param_")}
        with closing(chdb.connect(self.server.engine)) as connection, tempfile.NamedTemporaryFile() as rows:
            if "database" in options:
                connection.query(f"USE `{options['database']}`")
            if readonly := getattr(self.server, "readonly", 0):
                connection.query(f"SET readonly = {readonly}")
            if settings := [f"{k} = '{v}'" for k, v in options.items() if k not in CHDB_TRANSPORT_SETTINGS]:
                connection.query(f"SET {', '.join(settings)}")
            if insert := re.match(rb"(INSERT INTO \S+) FORMAT (\w+)\s*", statement):
                rows.write(statement[insert.end() :])
                rows.flush()
                statement = b"%s FROM INFILE '%s' FORMAT %s" % (insert[1], rows.name.encode(), insert[2])
            return connection.query(statement.decode(), "TabSeparated", params=parameters).bytes()
