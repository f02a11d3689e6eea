"""Searches through LangChain's own clients: search.py CONNECTOR_CONFIG

Each line of input is a query and a filter, in JSON. Each answer is a line with the documents, nearest first.
"""

import json
import sys
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

from langchain_core.embeddings import Embeddings

config = json.loads(sys.argv[1])


class Endpoint(Embeddings):
    def embed_documents(self, texts):
        body = json.dumps({"model": config["embedding.model"], "input": texts}).encode()
        headers = {"Authorization": "Bearer " + config["embedding.api.key"]}
        with urlopen(Request(config["embedding.url"] + "/embeddings", body, headers)) as answer:
            return [item["embedding"] for item in json.load(answer)["data"]]

    def embed_query(self, text):
        return self.embed_documents([text])[0]


url, collection = urlsplit(config["store.url"]), config["store.collection"]
if config["store.type"] == "pgvector":
    from langchain_postgres import PGVector

    login = f"{config['store.username']}:{config['store.password']}"
    connection = f"postgresql+psycopg://{login}@{url.netloc}{url.path}"
    store = PGVector(Endpoint(), connection=connection, collection_name=collection)
else:
    from chromadb.config import Settings
    from langchain_chroma import Chroma

    quiet = Settings(anonymized_telemetry=False)
    store = Chroma(collection, Endpoint(), host=url.hostname, port=url.port, client_settings=quiet)

for line in sys.stdin:
    query, condition = json.loads(line)
    found = store.similarity_search(query, k=10, filter=condition)
    print(json.dumps([{"id": one.id, "content": one.page_content, **one.metadata} for one in found]), flush=True)
