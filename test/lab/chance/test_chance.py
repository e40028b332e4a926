from lab.chance import outcome
from lab.chance.draw import draw


def test_the_seed_decides_the_links_and_each_is_a_valid_scenario():
    links = [draw(1, number) for number in range(1, 101)]
    assert links == [draw(1, number) for number in range(1, 101)]
    assert draw(2, 1) != links[0]
    for link in links:
        assert link.setting().scenario.subscribers["site"].count == link.subscribers
        assert link.subscribers * link.large_bytes * 8 < link.rate_bit_s * link.large_every_ms / 1000
    assert {link.congestion_control for link in links} == {"cubic", "bbr"}


def test_a_link_is_worse_only_beyond_the_spread_of_stocks_runs(tmp_path):
    runs = {1: ([1, 1, 1], [0.5, 1.2, 1.3]), 2: ([0.5, 1, 1.2], [1.2, 1.3, 9])}
    lines = [
        f"{link},{variant},{value},0"
        for link, both in runs.items()
        for variant, values in zip(("stock", "lanes"), both, strict=True)
        for value in values
    ]
    (tmp_path / "runs.csv").write_text("\n".join(["link,variant,small p99,faults", *lines]))
    read = outcome.read(tmp_path / "runs.csv")
    assert [(each.ratio(), each.is_worse) for each in read.values()] == [(1.2, True), (1.3, False)]
