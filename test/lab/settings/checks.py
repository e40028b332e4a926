"""Mistakes that lie between the settings of a scenario, where no single value is wrong."""

from collections.abc import Iterable

from lab import LabError
from lab.settings.clients import expand
from lab.settings.scenario import Change, Clients, CrossTraffic, Publishers, Scenario, Subscribers
from lab.settings.schema import suggest

MOST_LINKS = 200  # each takes one value of an address's second byte
MOST_PUBLISHERS = 1000  # the load generator visits each on every turn


def check(scenario: Scenario) -> None:
    for name in scenario.compare:
        _check_name("compare", name, scenario.all_variants)
    _require(bool(scenario.compare), "compare must name at least one variant")
    _require(
        sum(link.copies for link in scenario.links.values()) <= MOST_LINKS,
        f"links: there may be at most {MOST_LINKS}, copies included",
    )
    for name, change in scenario.changes.items():
        _check_change(scenario, f"changes.{name}", change)
    for name, traffic in scenario.cross_traffic.items():
        _check_name(f"cross_traffic.{name}.link", traffic.link, scenario.links)
        _check_period(f"cross_traffic.{name}", traffic)
    for name, bridge in scenario.bridges.items():
        _check_name(f"bridges.{name}.link", bridge.link, scenario.links)
        _require(bridge.link == scenario.edge_link, f"bridges.{name}.link must be that of the other bridges")
    for name, publishers in scenario.publishers.items():
        _check_publishers(scenario, f"publishers.{name}", publishers)
    for name, subscribers in scenario.subscribers.items():
        _check_subscribers(scenario, f"subscribers.{name}", subscribers)
    for name, variant in scenario.variants.items():
        _require(
            variant.build == "lanes" or not variant.scrape_every_s, f"variants.{name}.scrape_every needs the plugin"
        )
        if variant.quic:
            _require(
                variant.build == "lanes"
                and variant.edge_build in (None, "lanes")
                and "tls" in scenario.transports
                and not any(each.connect_per_message for each in scenario.publishers.values())
                and all(not each.pause_until_s for each in scenario.subscribers.values()),
                f"variants.{name}.quic needs the plugin, and clients on tls that neither pause nor connect per message",
            )
        if variant.bridge_transport == "quic":
            _require(
                {variant.build, variant.edge_build or "lanes"} == {"lanes"}
                and all(each.tls for each in scenario.bridges.values()),
                f"variants.{name}.bridge_transport needs the plugin at both ends, and bridges with tls = true",
            )
    _check_audiences(scenario)


def _require(holds: bool, message: str) -> None:
    if not holds:
        raise LabError(message)


def _check_name(path: str, name: str | None, known: Iterable[str]) -> None:
    if name is not None and name not in known:
        raise LabError(f'{path} names "{name}", which is not defined; {suggest(name, known)}')


def _check_period(path: str, part: Change | CrossTraffic | Publishers) -> None:
    _require(part.until_s is None or part.until_s > part.at_s, f"{path}.until must be later than {path}.at")


def _check_change(scenario: Scenario, path: str, change: Change) -> None:
    _require(bool(scenario.links), f"{path} has no link to change: add [links.NAME]")
    _check_name(f"{path}.link", change.link, scenario.links)
    _check_period(path, change)
    if change.every_s and change.until_s:
        _require(change.until_s - change.at_s < change.every_s, f"{path}.every must be longer than the change lasts")


def _check_clients(scenario: Scenario, path: str, group: Clients) -> None:
    _check_name(f"{path}.link", group.link, scenario.links)
    _require(group.broker == "cloud" or bool(scenario.bridges), f'{path}.broker is "edge", which needs [bridges.NAME]')


def _check_publishers(scenario: Scenario, path: str, group: Publishers) -> None:
    _check_clients(scenario, path, group)
    _check_period(path, group)
    _check_name(f"{path}.along", group.along, scenario.publishers)
    _require(bool(group.size_bytes) or group.readings, f"{path}.size is missing")
    _require(
        not (group.readings and (group.size_bytes or group.closed_loop)),
        f"{path}.readings cannot be combined with size or closed_loop",
    )
    _require(group.at_s < scenario.duration_s, f"{path}.at must be earlier than duration")
    _require(
        bool(group.every_s or group.closed_loop or group.messages is not None),
        f"{path} needs every, messages or closed_loop, to say when it publishes",
    )
    _require(not (group.every_s and group.closed_loop), f"{path}.every cannot be combined with closed_loop")
    _require(group.batch == 1 or bool(group.every_s), f"{path}.batch needs every; for one burst, use messages")
    if group.along:
        leader = scenario.publishers[group.along]
        _require(leader.count == 1 and not leader.along, f"{path}.along must name one publisher that ends by itself")


def _check_subscribers(scenario: Scenario, path: str, group: Subscribers) -> None:
    _check_clients(scenario, path, group)
    _require(bool(group.topics), f"{path}.topics must have at least one filter")
    if group.pause_at_s or group.pause == "offline" or group.pause_until_s is not None:
        _require((group.pause_until_s or 0) > group.pause_at_s, f"{path}.pause_until must be later than pause_at")
    if (group.mqtt or scenario.mqtt) == "3.1.1":
        _require(group.threshold_l_s is None, f"{path}.threshold_l needs mqtt = 5")
        _require(not group.receive_maximum, f"{path}.receive_maximum needs mqtt = 5")


def _check_audiences(scenario: Scenario) -> None:
    count = sum(group.count for group in scenario.publishers.values())
    _require(0 < count <= MOST_PUBLISHERS, f"publishers: there must be 1 to {MOST_PUBLISHERS}, under [publishers.NAME]")
    publishers, subscribers = expand(scenario)
    heard = {index for subscriber in subscribers for index in subscriber.publishers}
    for index, publisher in enumerate(publishers):
        _require(index in heard, f'publishers.{publisher.name}.topic: "{publisher.topic}" reaches no subscriber')
