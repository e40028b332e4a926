"""Each option that the release lists, with its default, its range and its spellings."""

import re
from decimal import Decimal

import pytest

from broker.bridging import FarEnd
from broker.harness import HOLDING, congest, large, relieve, take_probes, wait_until
from broker.raw_device import RawDevice, numbered
from broker.watching import ADMIN, Admin, Watched
from compat.comparing import differences, flatten

SIZE_UNITS = {1: "B byte bytes", 2**10: "KB k KiB", 2**20: "MB m MiB", 2**30: "GB g GiB", 2**40: "TB t TiB"}
TIME_UNITS = {
    1: "us",
    10**3: "ms msec millisecond milliseconds",
    10**6: "s sec secs second seconds",
    60 * 10**6: "m min mins minute minutes",
    3600 * 10**6: "h hr hour hours",
    86400 * 10**6: "d day days",
}


def quantities(description, units):
    """Both ends of the range, and the upper one in every unit, spaced and cased in turns."""
    least, most, number, unit = re.search(r"from (\w+) to ((\d+)(\w+))", description).groups()
    total = int(number) * next(factor for factor, names in units.items() if unit in names.split())
    amounts = [(Decimal(total) / factor, name) for factor, names in units.items() for name in names.split()]
    styles = [str, str.upper, str.lower, " {}".format, "\t{}".format]
    written = [f"{amount:f}{styles[index % len(styles)](name)}" for index, (amount, name) in enumerate(amounts)]
    bare = total // 10**6 if units is TIME_UNITS else total
    automatic = ["auto", "AUTO"] if description.startswith("auto") else []
    return [least, most, str(bare), f"0{bare}.", f"{bare / 2}", *written, *automatic]


def spellings(description, broker):
    """Values for an option, going by how the release describes it when it refuses one."""
    if "a size" in description:
        return quantities(description, SIZE_UNITS)
    if "a time" in description:
        return quantities(description, TIME_UNITS)
    if words := re.fullmatch(r"one of (.*)|(\w+ or \w+)", description):
        return [case(word) for word in re.split(", | or ", words[1] or words[2]) for case in (str, str.upper)]
    port = broker.free_port()
    by_description = {
        "a topic with": ["$lanes/latency", "probe", "a b/ü"],
        "one topic filter": ["#", "+/a", "a b/ü/#", "$SYS/#", ["a", "b/+", "a"]],
        "prefix length": ["off", "OFF", "/24", "24", "/0", "/24 /56", "24,56", "/32, /128", "/8/16"],
        "ADDRESS:PORT": ["off", "Off", str(port), f"127.0.0.1:{port}", f"localhost:{port}", f"[127.0.0.1]:{port}"],
        "USER:PASSWORD": ["ops:secret", "ops:with: colon", ["ops:same", "ops:same"]],
        "one user name": [ADMIN, ["two words", ADMIN]],
        "a folder": [".", "new", "new/", "two words"],
    }
    (values,) = (values for phrase, values in by_description.items() if phrase in description)
    return values


@pytest.fixture
def values_by_name(make_broker, start_broker, release):
    probe = make_broker(**release)
    values = {}
    for name in Admin(start_broker(control_user=ADMIN, **release)).data("getSettings")["settings"]:
        probe.options = {name: '"'}
        values[name] = spellings(re.search(r"it must be (.*)\.$", probe.test_config().stdout, re.MULTILINE)[1], probe)
    return values


def understanding(broker):
    """Starts the broker, and asks what it has made of its options."""
    broker.start()
    admin = Admin(broker)
    settings, figures = admin.data("getSettings"), admin.data("getStatus")["broker"]
    broker.stop()
    # These two are echoed as they were written. An automatic limit follows the disk's free space.
    sizes = {"budget": figures["memoryBudgetBytes"]}
    if settings["settings"]["spool_limit"].lower() != "auto":
        sizes["limit"] = figures["spoolLimitBytes"]
    return flatten(settings) | sizes


def test_defaults(make_broker, release):
    released, today = (understanding(make_broker(control_user=ADMIN, **build)) for build in (release, {}))
    assert differences(released, today) == []


def test_every_spelling_in_the_configuration(make_broker, release, values_by_name):
    released, today = make_broker(**release), make_broker()
    for turn in range(max(map(len, values_by_name.values()))):
        case = (str, str.upper, str.title)[turn % 3]
        options = {case(name): values[turn % len(values)] for name, values in values_by_name.items()}
        released.options = today.options = options
        released.plugin = today.plugin = ("plugin", "global_plugin")[turn % 2]
        assert differences(understanding(released), understanding(today)) == [], options
        assert today.test_config().returncode == 0


@pytest.mark.parametrize("whom", [{}, {"clientid": "console"}], ids=["broker", "client"])
def test_every_spelling_of_a_change(start_broker, release, values_by_name, whom):
    released, today = (Admin(start_broker(control_user=ADMIN, **build), client_id="console") for build in (release, {}))
    listed = released.data("getSettings", **whom)
    for name in listed.get("changeable", listed["settings"]):
        for value in values_by_name[name]:
            answers = (
                flatten(admin.data("setSettings", settings={name: value}, **whom)) for admin in (released, today)
            )
            assert differences(*answers) == [], (name, value)


# The broker only echoes the remaining options, so each is shown by what it does.


def test_the_options_of_lanes_and_order(start_broker, successor):
    filters = {"urgent": "m/urgent", "bulk": "m/bulk", "keep_order": "m/tied/#", "latest_only": "m/latest"}
    broker = start_broker(**HOLDING, **filters, **successor)
    subscriber, publisher = broker.connect(), broker.connect()
    subscriber.subscribe("m/#")
    congest(subscriber)
    held = [("m/bulk", b"small"), ("m/tied/image", large()), ("m/tied/note", b"small"), ("m/latest", large("new"))]
    for topic, payload in [("m/latest", large("old")), *held, ("m/urgent", large()), ("m/other", b"small")]:
        publisher.publish(topic, payload)
    assert {message.topic for message in subscriber.receive_many(2)} == {"m/urgent", "m/other"}
    relieve(subscriber)
    assert sorted((message.topic, message.payload) for message in subscriber.receive_many(4)) == sorted(held)


def test_the_options_of_probes_sites_and_sessions(make_broker, successor):
    options = {"latency_topic": "ping/me", "probe_size": "3KB", "site_prefix": "/24", "bridge_expiry": "36h"}
    watched = Watched(make_broker(**options, **successor))
    client = watched.broker.connect("probed", source="127.0.0.9")
    take_probes(client, topic="ping/me")
    assert len(client.probes[0].payload) == 3 * 1024
    assert [site["name"] for site in watched.status()["sites"]] == ["127.0.0.0/24"]
    far = FarEnd(watched.broker)
    far.connect()
    assert far.client.connack_properties["SessionExpiryInterval"] == 36 * 3600


def test_sync_patience(make_broker, successor):
    watched = Watched(make_broker(sync_patience="100ms", **successor))
    away = watched.broker.connect("away", clean=False)
    away.subscribe("d/#")
    away.disconnect()
    RawDevice(watched.broker, newest=1000).reply(numbered(1, 1000))
    # Sooner than the default of 30 s.
    wait_until(lambda: watched.metrics()["lanes_sync_passed_over_subscribers_total"], "patience to end", timeout_s=25)
