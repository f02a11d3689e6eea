"""An API to try the source on: api.py PORT

GET /lines?after=CURSOR answers with a page of the lines in input.txt, and the cursor for the next page.
"""

import itertools
import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

PAGE_ITEMS = 1
requests = itertools.count(1)


class Api(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.headers["Authorization"] != "Bearer example-token":
            self.answer(401, {})
        elif next(requests) % 5 == 2:
            self.answer(429, {}, ("Retry-After", "1"))
        else:
            after = int(parse_qs(urlsplit(self.path).query).get("after", ["0"])[0])
            lines = Path(__file__).with_name("input.txt").read_text(encoding="utf-8").split("\n")[:-1]
            page = list(enumerate(lines, 1))[after : after + PAGE_ITEMS]
            items = [{"id": str(number), "text": line} for number, line in page]
            self.answer(200, {"items": items, "cursor": str(after + len(items))})

    def answer(self, status: int, body: object, *headers: tuple[str, str]) -> None:
        self.send_response(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, format: str, *args: object) -> None:
        """The requests would drown the worker's log."""


HTTPServer(("127.0.0.1", int(sys.argv[1])), Api).serve_forever()
