"""An embeddings endpoint in the form of OpenAI's: embedder.py PORT [MODEL_FOLDER]

With a folder it runs all-MiniLM-L6-v2. Without one, texts are near if they share words.
Each text is added to the file "embedded". A file "fault" holds a status to answer with, or "hang".
A text with the word "refused" gets 400, unless there is a file "lenient".
"""

import json
import re
import sys
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

WIDTH = 384


def by_words(text):
    vector = [0.001] * WIDTH
    for word in re.findall(r"\w+", text.lower()):
        vector[zlib.crc32(word.encode()) % WIDTH] += 1
    return vector


def by_model(folder):
    import onnxruntime
    import tokenizers

    session = onnxruntime.InferenceSession(f"{folder}/onnx/model.onnx")
    tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
    tokenizer.no_padding()

    def embed(text):
        tokens = tokenizer.encode(text)
        inputs = {"input_ids": tokens.ids, "attention_mask": tokens.attention_mask, "token_type_ids": tokens.type_ids}
        return session.run(None, {name: [numbers] for name, numbers in inputs.items()})[0][0].mean(axis=0).tolist()

    return embed


def answer(path, key, request):
    try:
        fault = Path("fault").read_text()
    except FileNotFoundError:
        fault = ""
    if fault == "hang":
        threading.Event().wait()
    elif fault:
        return int(fault), {"error": {"message": "not now"}}
    elif key != "Bearer embedding-secret":
        return 401, {"error": {"message": f"Incorrect API key provided: {key}"}}
    elif path != "/v1/embeddings" or request["model"] != "all-MiniLM-L6-v2":
        return 404, {"error": {"message": "no such model"}}
    elif any("refused" in text for text in request["input"]) and not Path("lenient").exists():
        return 400, {"error": {"message": "the input is too long"}}
    with open("embedded", "a") as log:
        log.write("".join(json.dumps(text) + "\n" for text in request["input"]))
    return 200, {"data": [{"index": at, "embedding": embed(text)} for at, text in enumerate(request["input"])]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, reply = answer(self.path, self.headers["Authorization"], request)
        text = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        if status == 429:
            self.send_header("Retry-After", "1")
        self.end_headers()
        self.wfile.write(text)


embed = by_model(sys.argv[2]) if len(sys.argv) > 2 else by_words
ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
