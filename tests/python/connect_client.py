"""Manages a connector's whole life with kafka-connect-py: connect_client.py WORKER_URL WORKER_FOLDER"""

import sys
import time
from pathlib import Path

from kafka_connect import KafkaConnect
from requests import HTTPError

PATIENCE_SECONDS = 90
SOURCE = "org.apache.kafka.connect.file.FileStreamSourceConnector"
NAME = "lines"

client, folder = KafkaConnect(sys.argv[1]), Path(sys.argv[2])


def wait_for(actual, expected):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (last := actual()) != expected:
        assert time.monotonic() < deadline, f"expected {expected!r}, got {last!r}"
        time.sleep(0.02)


def wait_for_states(*expected):
    def states():
        status = client.get_connector_status(NAME)
        return tuple(part["state"] for part in [status["connector"], *status["tasks"]])

    wait_for(states, expected)


def refusal(call, *arguments):
    try:
        call(*arguments)
    except HTTPError as error:
        return error.response.status_code
    raise AssertionError(f"{call.__name__} was not refused")


def write(line):
    with (folder / "in").open("a") as file:
        print(line, file=file)


def wait_for_lines(*expected):
    wait_for(lambda: tuple((folder / "out").read_text().split()), expected)


def topics():
    return client.list_connector_topics(NAME)[NAME]["topics"]


assert {"version", "commit", "kafka_cluster_id"} <= client.get_cluster_info().keys()
assert SOURCE in [plugin["class"] for plugin in client.list_connector_plugins()]

config = {"name": NAME, "connector.class": SOURCE, "file": "in"}
checked = client.validate_connector_config(SOURCE, config)
assert [key["value"]["name"] for key in checked["configs"] if key["value"]["errors"]] == ["topic"]
assert refusal(client.create_connector, {"name": NAME, "config": config}) == 400
config["topic"] = "first"
assert client.validate_connector_config(SOURCE, config)["error_count"] == 0

(folder / "out").touch()
sink = {"connector.class": "FileStreamSink", "file": "out", "topics": "first,second"}
assert client.update_connector("copy", sink)["type"] == "sink"

# A folder in the file's place fails the task, and a restart fixes it.
(folder / "in").mkdir()
assert client.create_connector({"name": NAME, "config": config})["config"] == config
assert refusal(client.create_connector, {"name": NAME, "config": config}) == 409
wait_for_states("RUNNING", "FAILED")
assert "not a regular file" in client.get_connector_task_status(NAME, 0)["trace"]
(folder / "in").rmdir()
write("created")
assert client.restart_connector(NAME, include_tasks=True, only_failed=True)["tasks"][0]["state"] == "RESTARTING"
wait_for_states("RUNNING", "RUNNING")
wait_for_lines("created")
assert client.get_connector(NAME)["tasks"] == [{"connector": NAME, "task": 0}]
assert [task["config"]["topic"] for task in client.list_connector_tasks(NAME)] == ["first"]
wait_for(topics, ["first"])

client.pause_connector(NAME)
wait_for_states("PAUSED", "PAUSED")
assert client.list_connectors(state="paused") == [NAME]
client.reset_connector_topics(NAME)
assert topics() == []
write("paused")
client.resume_connector(NAME)
wait_for_lines("created", "paused")
wait_for(topics, ["first"])

config["topic"] = "second"
client.update_connector(NAME, config)
assert client.get_connector_config(NAME) == config
assert client.list_connectors(expand="info")[NAME]["info"]["config"] == config
wait_for(lambda: [task["config"]["topic"] for task in client.list_connector_tasks(NAME)], ["second"])

client.restart_connector(NAME)
client.restart_connector_task(NAME, 0)
client.stop_connector(NAME)
wait_for_states("STOPPED")
write("stopped")
client.resume_all_connectors(state="stopped")
wait_for_lines("created", "paused", "stopped")
wait_for(lambda: sorted(topics()), ["first", "second"])

client.delete_connector(NAME)
assert refusal(client.get_connector, NAME) == 404
assert client.list_connectors() == ["copy"]
client.delete_all_connectors()
