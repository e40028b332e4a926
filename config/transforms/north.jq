# North's stations send a series of samples for each parameter, in its own units. Keep the last good sample of each.
def metric:
  if .unit == "degF" then {unit: "degC", value: (((.value - 32) / 1.8 * 100 | round) / 100)}
  elif .unit == "knots" then {unit: "m/s", value: ((.value * 51.4444 | round) / 100)}
  else . end;

{
  provider: "north",
  hub: .station.id,
  time: .sentAt,
  values: [
    .series[]
    | first(.samples | reverse[] | select(.quality == "good")) as $sample
    | {name: .parameter} + ({unit, value: $sample.v} | metric)
  ]
}
| to_topic("model/north/\(.hub)")
