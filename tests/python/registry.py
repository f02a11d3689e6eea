"""A stand-in for Schema Registry, written from its API reference: registry.py PORT USER:PASSWORD

It checks no compatibility, but a subject with "frozen" in its name takes only one version.
While a file named "outage" is in its folder, it answers 503.
"""

import base64
import json
import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote, urlsplit

schemas = []
subjects = {}


def error(code, message):
    return int(str(code)[:3]), {"error_code": code, "message": message}


def version(subject, number):
    schema_id = subjects[subject][number - 1]
    return 200, {"subject": subject, "version": number, "id": schema_id, **schemas[schema_id - 1]}


def stored_form(body):
    text = json.dumps(json.loads(body["schema"]), separators=(",", ":"))
    return {"schema": text, "references": body.get("references") or []}


def register(subject, schema):
    versions = subjects.setdefault(subject, [])
    if schema not in schemas:
        schemas.append(schema)
    schema_id = schemas.index(schema) + 1
    if schema_id not in versions:
        if versions and "frozen" in subject:
            return error(409, "Schema being registered is incompatible with an earlier schema")
        versions.append(schema_id)
    return version(subject, versions.index(schema_id) + 1)


def answer(method, path, body):
    match method, path:
        case "GET", ["subjects"]:
            return 200, sorted(subjects)
        case "GET", ["schemas", "ids", number] if 0 < int(number) <= len(schemas):
            return 200, schemas[int(number) - 1]
        case "GET", ["schemas", "ids", _]:
            return error(40403, "Schema not found")
        case "POST", ["subjects", subject, "versions"]:
            return register(subject, stored_form(body))
        case _, ["subjects", subject, *_] if subject not in subjects:
            return error(40401, f"Subject '{subject}' not found.")
        case "GET", ["subjects", subject, "versions", number]:
            return version(subject, len(subjects[subject]) if number == "latest" else int(number))
        case "POST", ["subjects", subject]:
            known = [schemas[schema_id - 1] for schema_id in subjects[subject]]
            if stored_form(body) in known:
                return version(subject, known.index(stored_form(body)) + 1)
            return error(40403, "Schema not found")
    return error(404, "HTTP 404 Not Found")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        if os.path.exists("outage"):
            status, reply = error(50301, "Not now")
        elif self.headers.get("Authorization") != "Basic " + base64.b64encode(sys.argv[2].encode()).decode():
            status, reply = error(401, "Unauthorized")
        else:
            path = [unquote(part) for part in urlsplit(self.path).path.strip("/").split("/")]
            status, reply = answer(self.command, path, body)
        text = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    do_POST = do_GET


HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
