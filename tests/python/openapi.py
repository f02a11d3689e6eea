"""Validates a worker's OpenAPI document, and its answer to each GET: openapi.py ADDRESS SINK TOPIC"""

import http.client
import json
import sys

import jsonschema
import openapi_spec_validator

address, sink, topic = sys.argv[1:]


def get(path):
    connection = http.client.HTTPConnection(address)
    connection.request("GET", path)
    answer = connection.getresponse()
    return str(answer.status), answer.getheader("Content-Type", "").split(";")[0], answer.read()


document = json.loads(get("/ferrule/v1/openapi.json")[2])
openapi_spec_validator.validate(document)
for path, item in document["paths"].items():
    assert all(operation["summary"] for method, operation in item.items() if method != "parameters"), path
    if "get" in item:
        url = path.format(name=sink, task=0, topic=topic, plugin="FileStreamSink", logger="root")
        status, media_type, body = get(url + "?expand=status&expand=info")
        responses = item["get"]["responses"]
        if not body:
            assert "content" not in responses[status], path
            continue
        schema = responses.get(status, responses["default"])["content"][media_type]["schema"]
        answer = json.loads(body) if media_type == "application/json" else body.decode()
        jsonschema.validate(answer, schema | {"components": document["components"]})
        print(status, path)
