// Building elements, and line charts. Text only ever enters the page as text nodes.

const SVG = "http://www.w3.org/2000/svg";
const WIDTH = 300;
const HEIGHT = 100;
export const WINDOW_SECONDS = 300;
const SMOOTHED_SAMPLES = 5;
const SHORTEST_WINDOW_SECONDS = 60;

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

function shape(tag, attributes) {
  const node = document.createElementNS(SVG, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

// A counter's samples as change per second, over a few of them so that periodic traffic does not flicker.
export function perSecond(times, totals) {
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
    element("span", tone, element("b", "", format(now ?? values.at(-1) ?? 0)), ` ${label}`),
  );
  const axis = [`${+(span / 60).toFixed(1)} min ago`, `peak ${format(peak)}`, "now"];
  return element(
    "div",
    "chart",
    element("h3", "", title),
    element("div", "legend", ...legend),
    plot,
    element("div", "axis", ...axis.map((text) => element("span", "", text))),
  );
}
