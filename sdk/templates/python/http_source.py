"""Pages through an HTTP API, and sends each item once."""

import json
from urllib.parse import urlencode

from ferrule import (
    BadConfig,
    Config,
    Fatal,
    Grant,
    Key,
    Record,
    Retriable,
    Source,
    SourceBatch,
    export,
    http,
    position,
    runtime,
)


@export
class Pages(Source):
    name = "{{class}}"
    version = "0.1.0"
    keys = (
        # The plugin can reach only the host that the operator writes under a key that has a grant.
        Key("url", "string", "The API's URL, with no query.", required=True, grant=Grant.url()),
        # The worker hides a password in the log and in the task's status.
        Key("token", "password", "The bearer token.", required=True),
        Key("topic", "string", "The topic that gets the items.", required=True, non_empty=True),
        Key("poll.interval.ms", "int", "The pause after a page with no items.", default=1000),
    )

    def __init__(self, config: Config) -> None:
        self.url: str = config["url"]
        self.headers = {"Authorization": f"Bearer {config['token']}"}
        self.topic: str = config["topic"]
        self.interval: float = config["poll.interval.ms"] / 1000
        self.partition = {"url": self.url}
        stored = position(self.partition)
        self.cursor: str | None = stored.offset["cursor"] if stored else None

    def poll(self, out: SourceBatch) -> None:
        query = "" if self.cursor is None else "?" + urlencode({"after": self.cursor})
        # If the API cannot be reached, this raises an error after which the worker polls again.
        response = http.send("GET", self.url + query, headers=self.headers)
        check_status(response)
        page = json.loads(response.body)
        for item in page["items"]:
            out.push(Record(self.topic, item["text"], key=item["id"]))
        if page["cursor"] != self.cursor:
            self.cursor = page["cursor"]
            # The worker stores this once the records before it are delivered.
            out.checkpoint(self.partition, {"cursor": self.cursor})
        elif not page["items"]:
            runtime.wait(self.interval)


def check_status(response: http.Response) -> None:
    if response.status in (401, 403):
        raise BadConfig(f"the API answers {response.status}. Check 'token'")
    if response.status == 429 or response.status >= 500:
        seconds = response.header("Retry-After") or ""
        if seconds.isdecimal():
            runtime.retry_after(int(seconds))
        raise Retriable(f"the API answers {response.status}")
    if response.status != 200:
        raise Fatal(f"the API answers {response.status}. Check 'url'")
