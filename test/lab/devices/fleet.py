"""Devices that keep their own history reconnect at once and catch up, while ten live records a second go on."""

from lab.devices import device_run
from lab.network.system import require_privileges
from lab.report import summary
from lab.settings.units import figure

LIVE_EVERY_S = 0.1


def main(argv: list[str]) -> None:
    arguments = device_run.new_parser("devices", __doc__, count=50, backlog="1 MB").parse_args(argv)
    require_privileges()
    outcome = device_run.run(arguments, live_every_s=LIVE_EVERY_S)
    rows = [
        ["measure", "lanes"],
        ["devices x records", f"{arguments.devices} x {device_run.record_count(arguments):,}"],
        ["the link's limit (s)", figure(device_run.link_limit_s(arguments))],
        ["all caught up (s)", figure(outcome.drain_s)],
        ["first caught up (s)", figure(outcome.first_done_s)],
        ["live p99 (s)", figure(outcome.live_p99_s) if outcome.live_p99_s else "-"],
        ["lost, doubled, out of order", f"{outcome.lost}, {outcome.doubled}, {outcome.misordered}"],
        ["broker peak RSS (MB)", figure(outcome.peak_resident_bytes / 1e6)],
        ["broker CPU (s)", figure(outcome.cpu_s)],
        ["devices' CPU (s)", figure(outcome.fleet_cpu_s)],
        ["devices' worst lag (s)", figure(outcome.fleet_lag_s)],
    ]
    print(summary.as_text(rows))
    device_run.require_whole([outcome])
