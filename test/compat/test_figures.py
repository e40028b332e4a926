"""Metrics, $SYS topics and the status server, against what the release shows in the same state."""

import base64
import re

from broker.watching import Watched
from compat.comparing import MEASURED, assert_soon_none, differences, flatten

SYS = "$SYS/broker/lanes/"
RETAIN_AS_PUBLISHED = 0x08


def metrics(scene):
    text = scene.watched.get("/metrics")
    facts = {f"{name} is a {kind}": True for name, kind in re.findall(r"^# TYPE (\w+) (\w+)$", text, re.MULTILINE)}
    for name, label_text, value in re.findall(r"^(\w+)(?:\{(.*)\})? (\S+)$", text, re.MULTILINE):
        # Who has been measured depends on timing.
        varying = ("client", "site", "bridge") if MEASURED.search(name) else ("version",)
        labels = sorted(re.findall(r'(\w+)="([^"]*)"', label_text))
        series = ",".join(label if label in varying else f"{label}={text}" for label, text in labels)
        facts[f"{name}{{{series}}}"] = float(value)
    return facts


class SysReader:
    def __init__(self, broker):
        self.client = broker.connect("reader")
        self.client.subscribe(SYS + "#", 2 | RETAIN_AS_PUBLISHED)
        self.latest = {}

    def facts(self):
        for message in self.client.receive_for(0.05):
            text = message.payload.decode()
            value = float(text) if re.fullmatch(r"[\d.]+", text) else text
            # The reader's own messages are among those.
            self.latest[message.topic] = 0 if message.topic.startswith(SYS + "small/sent/") else value
            self.latest[f"{message.topic} at QoS {message.qos}, retain {message.retain}"] = True
        return self.latest


def test_metrics(scenes):
    released, today = scenes
    assert_soon_none(lambda: differences(metrics(released), metrics(today)))
    assert metrics(today)["lanes_client_held_messages{client=slow}"] == 2


def test_sys_topics(scenes):
    released, today = (SysReader(scene.broker) for scene in scenes)

    def compare():
        # The reader is the last change, so that this is the final state.
        sessions = scenes[0].watched.status()["broker"]["subscribersTotal"]
        if released.facts().get(SYS + "subscribers/total") != sessions:
            return ["the release has not published its state"]
        return differences(released.facts(), today.facts())

    assert_soon_none(compare)
    assert (today.latest[SYS + "held/messages"], today.latest[SYS + "bridge/up/state"]) == (2, "up")


def test_status_json(scenes):
    released, today = (scene.watched for scene in scenes)
    for query in ["", "sort=backlog&count=2", "sort=clientid&offset=2&count=3", "search=IGH", "site=127.0.0.3"]:
        assert_soon_none(lambda q=query: differences(flatten(released.status(q)), flatten(today.status(q))))
        if query.startswith("sort"):
            ids = [[each["clientid"] for each in watched.status(query)["subscribers"]] for watched in (released, today)]
            assert ids[0] == ids[1]


def test_paths_and_their_answers(make_broker, release):
    def answers(build):
        watched = Watched(make_broker(http_credential="ops:a:b", **build))
        credential = {"Authorization": "Basic " + base64.b64encode(b"ops:a:b").decode()}
        paths = ["/", "/metrics", "/status.json", "/status.json?sort=height", "/nothing"]
        responses = [watched.request(path, **headers)[0] for path in paths for headers in (credential, {})]
        return [(each.status, each.status == 200 and each.getheader("Content-Type")) for each in responses]

    today = answers({})
    assert today == answers(release)
    assert [status for status, _ in today[:2]] == [200, 401]
