# South's hubs send one reading of each sensor, and name themselves only in the topic. Tests are dropped.
select(.mode != "test")
| {provider: "south", hub: ($topic | split("/")[-1]), time: (.epoch | todate), values: .sensors}
| to_topic("model/south/\(.hub)")
