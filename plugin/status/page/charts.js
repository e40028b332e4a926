// Line charts of the last five minutes.

import { momentary } from "./cells.js";
import { element, having, update } from "./dom.js";
import { bytes, count, seconds } from "./words.js";

const SVG = "http://www.w3.org/2000/svg";
const WIDTH = 300;
const HEIGHT = 100;
export const WINDOW_SECONDS = 300;
const SMOOTHED_SAMPLES = 5;
const SHORTEST_WINDOW_SECONDS = 60;

const shape = (tag, attributes) => having(document.createElementNS(SVG, tag), attributes);

// A counter's samples as change per second, over a few of them so that periodic traffic does not flicker.
function perSecond(times, totals) {
  return totals.map((total, i) => {
    const earlier = Math.max(0, i - SMOOTHED_SAMPLES);
    return i ? (total - totals[earlier]) / (times[i] - times[earlier]) : 0;
  });
}

// Each of `lines` has a label, a tone, values that match `times`, and perhaps `now` to show in the legend.
export function chart(title, format, times, lines) {
  const end = times.at(-1) ?? 0;
  const span = Math.min(WINDOW_SECONDS, Math.max(SHORTEST_WINDOW_SECONDS, end - (times[0] ?? 0)));
  const first = Math.max(
    0,
    times.findIndex((time) => time >= end - span),
  );
  const peak = Math.max(0, ...lines.flatMap((line) => line.values.slice(first)));
  const xs = times.slice(first).map((time) => WIDTH * (1 - (end - time) / span));

  const plot = shape("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": true });
  for (const { tone, values } of xs.length ? lines : []) {
    const points = xs.map((x, i) => `${x.toFixed(1)},${(HEIGHT * (1 - values[first + i] / (peak || 1))).toFixed(1)}`);
    plot.append(
      shape("polygon", { class: tone, points: [`${xs[0]},${HEIGHT}`, ...points, `${WIDTH},${HEIGHT}`].join(" ") }),
      shape("polyline", { class: tone, points: points.join(" ") }),
    );
  }
  const legend = lines.map(({ label, tone, values, now }) =>
    element("span", tone, element("b", "", momentary(format(now ?? values.at(-1) ?? 0))), ` ${label}`),
  );
  const axis = [`last ${seconds(Math.round(span))}`, `peak ${format(peak)}`];
  return element(
    "div",
    "chart",
    element("h3", "", title),
    element("div", "legend", ...legend),
    plot,
    element("div", "axis", ...axis.map((text) => element("span", "", text))),
  );
}

export function showCharts({ broker, history }) {
  const times = history.uptimeSeconds;
  const gauge = (label, tone, key) => ({ label, tone, values: history[key], now: broker[key] });
  const flow = (label, tone, totals) => ({ label, tone, values: perSecond(times, totals) });
  const notLost = history.discardedTotal.map((total, i) => total - history.lostTotal[i]);
  update(
    "#charts",
    chart("Longest wait", seconds, times, [
      gauge("small", "small", "smallWaitSeconds"),
      gauge("large", "large", "largeWaitSeconds"),
    ]),
    chart("Backlog", bytes, times, [
      gauge("waiting", "large", "waitingBytes"),
      gauge("held", "warn", "heldBytes"),
      ...(broker.bridgesTotal ? [gauge("bridges", "plain", "bridgesBacklogBytes")] : []),
    ]),
    chart("Congested subscribers", count, times, [
      gauge(`of ${count(broker.subscribersOnline)} online`, "warn", "subscribersCongested"),
    ]),
    chart("Sent", (value) => `${bytes(value)}/s`, times, [
      flow("small", "small", history.smallSentBytes),
      flow("large", "large", history.largeSentBytes),
    ]),
    chart("Memory and spool", bytes, times, [
      gauge(`of ${bytes(broker.memoryBudgetBytes)} RAM`, "large", "memoryUsedBytes"),
      gauge(`of ${bytes(broker.spoolLimitBytes)} disk`, "plain", "spoolUsedBytes"),
    ]),
    chart("Discarded", (value) => `${count(60 * value)}/min`, times, [
      flow("lost", broker.lostTotal ? "bad" : "plain", history.lostTotal),
      flow("other", "plain", notLost),
    ]),
  );
}
