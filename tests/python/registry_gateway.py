"""Puts TLS and a login before a registry on loopback: registry_gateway.py PORT REGISTRY_PORT KEY_AND_CERTIFICATE

It takes one password, one fixed token, and any JWT that has not expired.
While a file named "outage" is in its folder, it answers 503.
"""

import base64
import http.client
import json
import os
import ssl
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

port, registry_port, identity = sys.argv[1:]
FIXED_LOGINS = ["Basic " + base64.b64encode(b"ferrule:registry-secret").decode(), "Bearer static-secret"]


def is_allowed(login):
    if login.startswith("Bearer ey"):
        return json.loads(base64.urlsafe_b64decode(login.split(".")[1] + "=="))["exp"] > time.time()
    return login in FIXED_LOGINS


class Handler(BaseHTTPRequestHandler):
    def ask_registry(self, body):
        registry = http.client.HTTPConnection("127.0.0.1", int(registry_port))
        headers = {name: value for name, value in self.headers.items() if name.lower() != "authorization"}
        registry.request(self.command, self.path, body, headers)
        answer = registry.getresponse()
        return answer.status, answer.read()

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if os.path.exists("outage"):
            status, reply = 503, b""
        elif is_allowed(self.headers.get("Authorization", "")):
            status, reply = self.ask_registry(body)
        else:
            status, reply = 401, b""
        self.send_response(status)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_POST = do_GET


server = ThreadingHTTPServer(("127.0.0.1", int(port)), Handler)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(identity)
server.socket = tls.wrap_socket(server.socket, server_side=True)
server.serve_forever()
