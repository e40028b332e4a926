// Fetches one page of subscribers a second and shows it. The broker sorts and searches, so size does not matter here.

import { chart, element, perSecond, WINDOW_SECONDS } from "./charts.js";
import {
  alarms,
  bytes,
  catchUp,
  count,
  discards,
  explain,
  headline,
  isBehind,
  longestWait,
  plural,
  rate,
  seconds,
} from "./words.js";

const REFRESH_MS = 1000;
const TIMEOUT_MS = 10000;
const PAGE_ROWS = 15;
const LATE_SECONDS = 1;

const find = (selector) => document.querySelector(selector);

// The view is kept in the address, so that it can be bookmarked or sent to someone.
const view = { sort: "worst", search: "", site: "", offset: 0, open: "" };
const DEFAULT_VIEW = { ...view };
for (const [name, value] of new URLSearchParams(location.hash.slice(1))) if (name in view) view[name] = value;

let latest = null;
let paused = false;
let timer = 0;
let fetching = null;
let roundTrips = new Map(); // Of the rows in view, by client id

function cell(className, main, note) {
  const node = element("td", className, main, note && element("small", "", note));
  node.title = [...node.childNodes].map((child) => child.textContent).join("\n");
  return node;
}

function button(text, change) {
  const node = element("button", "", text);
  node.dataset.change = JSON.stringify(change);
  return node;
}

const tag = (tone, text) => element("span", `tag ${tone}`, text);
const waitCell = (wait, note) =>
  cell(wait >= LATE_SECONDS ? "number warn" : "number", wait ? seconds(wait) : "–", note);

function showVerdict(status) {
  const { broker, slowest: worst } = status;
  const problems = alarms(status);
  const late = worst?.online && longestWait(worst) >= LATE_SECONDS;
  const slowest =
    late &&
    element(
      "p",
      "",
      "Slowest is ",
      element("b", "", worst.clientid),
      `: ${worst.oldestTopic} has waited ${seconds(longestWait(worst))}. ${explain(worst).advice}`,
    );
  const troubled = late || broker.subscribersCongested || problems.length;
  find("#verdict").className = problems.some(({ tone }) => tone === "bad") ? "bad" : troubled ? "warn" : "good";
  find("#verdict").replaceChildren(
    element("h2", "", headline(broker, late)),
    slowest || "",
    ...problems.map(({ tone, text }) => element("p", tone, text)),
  );
}

function showCharts({ broker, history }) {
  const times = history.uptimeSeconds;
  const gauge = (label, tone, key) => ({ label, tone, values: history[key], now: broker[key] });
  const flow = (label, tone, key) => ({ label, tone, values: perSecond(times, history[key]) });
  find("#charts").replaceChildren(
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
      flow("small", "small", "smallSentBytes"),
      flow("large", "large", "largeSentBytes"),
    ]),
    chart("Memory and spool", bytes, times, [
      gauge(`of ${bytes(broker.memoryBudgetBytes)} RAM`, "large", "memoryUsedBytes"),
      gauge(`of ${bytes(broker.spoolLimitBytes)} disk`, "plain", "spoolUsedBytes"),
    ]),
    chart("Discarded", (value) => `${count(value)}/s`, times, [
      flow(
        `· ${count(broker.discardedTotal)} since the start`,
        broker.discardedTotal ? "bad" : "plain",
        "discardedTotal",
      ),
    ]),
  );
}

function subscriberRow(subscriber) {
  const { clientid, smallWaitingMessages: small, largeWaitingMessages: large, congested } = subscriber;
  const { tone, label, cause } = explain(subscriber);
  const name = button(clientid, { open: view.open === clientid ? "" : clientid });
  name.setAttribute("aria-expanded", view.open === clientid);
  const behind = isBehind(subscriber);
  const backlog =
    behind && [small && `${count(small)} small`, large && `${count(large)} large`].filter(Boolean).join(", ");
  return element(
    "tr",
    "",
    cell("", name, subscriber.site ?? subscriber.address),
    cell("", element("span", "", tag(tone, label), cause), behind && subscriber.oldestTopic),
    waitCell(
      behind && longestWait(subscriber),
      behind && large && subscriber.smallWaitSeconds ? `small ${seconds(subscriber.smallWaitSeconds)}` : "",
    ),
    cell("number", backlog ? bytes(subscriber.smallWaitingBytes + subscriber.largeWaitingBytes) : "–", backlog),
    cell(
      congested ? "number warn" : "number",
      seconds(subscriber.roundTripSeconds),
      congested && subscriber.calmRoundTripSeconds ? `calm ${seconds(subscriber.calmRoundTripSeconds)}` : "",
    ),
    cell("number", rate(subscriber.rateBytesPerSecond)),
    cell(subscriber.discardedTotal ? "number bad" : "number", count(subscriber.discardedTotal || null)),
  );
}

function detailRow(subscriber) {
  const lane = (name) =>
    `${count(subscriber[`${name}WaitingMessages`])} waiting (${bytes(subscriber[`${name}WaitingBytes`])}), ` +
    `${count(subscriber[`${name}SentMessages`])} sent (${bytes(subscriber[`${name}SentBytes`])})`;
  const facts = {
    Client: subscriber.clientid,
    Address: subscriber.address,
    Why: explain(subscriber).advice,
    "Oldest topic": subscriber.oldestTopic,
    Policy: `${subscriber.policy}, going by ${subscriber.probing ? "probes" : "ordinary traffic"}`,
    "Small lane": lane("small"),
    "Large lane": `${lane("large")}, ${count(subscriber.heldMessages)} held`,
    Discarded: discards(subscriber.discarded),
  };
  const terms = Object.entries(facts).flatMap(([term, text]) =>
    text ? [element("dt", "", term), element("dd", "", text)] : [],
  );
  const samples = roundTrips.get(subscriber.clientid);
  const line = (label, tone, column) => ({ label, tone, values: samples.map((sample) => sample[column]) });
  const times = samples.map(([time]) => time);
  const plot = chart("Round trip while in view", seconds, times, [line("now", "warn", 1), line("calm", "good", 2)]);
  const content = element("td", "", element("div", "", element("dl", "", ...terms), plot));
  content.colSpan = 7;
  return element("tr", "detail", content);
}

// Replacing the rows would take the keyboard's place away once a second.
function replaceRows(selector, rows) {
  const body = find(`${selector} tbody`);
  const focused = body.contains(document.activeElement) && document.activeElement.textContent;
  body.replaceChildren(...rows);
  [...body.querySelectorAll("button")].find((node) => node.textContent === focused)?.focus({ preventScroll: true });
}

function showSubscribers({ subscribers, totalCount }) {
  replaceRows(
    "#subscribers",
    subscribers.flatMap((each) => [subscriberRow(each), ...(each.clientid === view.open ? [detailRow(each)] : [])]),
  );
  const first = Number(view.offset);
  const last = first + subscribers.length;
  find("#range").textContent = totalCount ? `${count(first + 1)}–${count(last)} of ${count(totalCount)}` : "None";
  find("#previous").disabled = first === 0;
  find("#next").disabled = last >= totalCount;
  find("#site-filter").hidden = !view.site;
  find("#site-filter").textContent = `Site ${view.site} ×`;
  for (const header of document.querySelectorAll("[data-sort]")) {
    const ascending = ["clientid", "rate"].includes(view.sort);
    header.parentNode.ariaSort = header.dataset.sort !== view.sort ? null : ascending ? "ascending" : "descending";
  }
}

function siteRow(site) {
  const congested = site.congested && tag("warn", `${count(site.congested)} congested`);
  const backlog = [plural(site.waitingMessages, "message"), site.heldMessages && `${count(site.heldMessages)} held`];
  return [
    cell("", button(site.name, { site: site.name, offset: 0 })),
    cell("", element("span", "", congested, plural(site.members, "subscriber"))),
    waitCell(site.waitSeconds),
    site.waitingMessages
      ? cell("number", bytes(site.waitingBytes), backlog.filter(Boolean).join(", "))
      : cell("number", "–"),
    cell("number", seconds(site.roundTripSeconds)),
    cell("number", rate(site.rateBytesPerSecond)),
    cell("number", site.width === null ? "–" : `${count(site.transfers)} of ${count(site.width)}`),
  ];
}

function bridgeRow(bridge) {
  const tone = { down: "bad", catching_up: "warn" }[bridge.state] ?? "good";
  const progress = bridge.state === "catching_up" && Object.assign(element("progress"), { value: bridge.progress });
  const lost = bridge.refusedMessages + bridge.discardedMessages;
  return [
    cell("", element("b", "", bridge.name), bridge.outgoing ? "outgoing" : "incoming"),
    cell(
      "",
      element("span", "", tag(tone, bridge.state.replace("_", " ")), progress),
      `${plural(bridge.connections, "connection")}, ${bridge.journaled ? "journaled" : "no journal"}`,
    ),
    cell("number", seconds(bridge.remainingSeconds || null)),
    cell("number", bytes(bridge.backlogBytes), plural(bridge.backlogMessages, "message")),
    cell("number", seconds(bridge.roundTripSeconds)),
    cell("number", rate(bridge.rateBytesPerSecond || null)),
    cell("number", count(bridge.sentMessages), lost && `${count(lost)} not delivered`),
  ];
}

function showWorstOf(selector, items, total, toCells) {
  find(selector).hidden = !items.length;
  find(`${selector} .quiet`).textContent = total > items.length ? `the worst ${items.length} of ${count(total)}` : "";
  replaceRows(
    selector,
    items.map((item) => element("tr", "", ...toCells(item))),
  );
}

function show() {
  find("#about").textContent = `${latest.version} · ${latest.policy} policy · up ${seconds(latest.uptimeSeconds)}`;
  showVerdict(latest);
  showCharts(latest);
  showSubscribers(latest);
  showWorstOf("#sites", latest.sites, latest.siteCount, siteRow);
  showWorstOf("#bridges", latest.bridges, latest.broker.bridgesTotal, bridgeRow);
  find("#catch-up").textContent = catchUp(latest.broker);
  find("main").hidden = false;
}

function rememberRoundTrips({ subscribers, uptimeSeconds }) {
  const samples = ({ clientid, roundTripSeconds, calmRoundTripSeconds }) => [
    ...(roundTrips.get(clientid) ?? []).slice(-WINDOW_SECONDS),
    [uptimeSeconds, roundTripSeconds ?? 0, calmRoundTripSeconds ?? 0],
  ];
  roundTrips = new Map(subscribers.map((each) => [each.clientid, samples(each)]));
}

async function fetchStatus(signal) {
  const { sort, search, site, offset } = view;
  // fetch() refuses an address that holds a user and password, as the page's own may.
  const url = new URL("status.json", location.origin + location.pathname);
  url.search = new URLSearchParams({ sort, search, site, offset, count: PAGE_ROWS });
  const response = await fetch(url, { signal: AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

async function refresh() {
  clearTimeout(timer);
  fetching?.abort();
  const { signal } = (fetching = new AbortController());
  let failure = "";
  try {
    latest = await fetchStatus(signal);
    if (!latest.subscribers.length && view.offset > 0) return change({ offset: 0 });
    rememberRoundTrips(latest);
    show();
  } catch (error) {
    if (signal.aborted) return;
    failure = `The figures are not live: ${error.message}`;
  }
  Object.assign(find("#connection"), { hidden: !failure, textContent: failure });
  find("main").classList.toggle("stale", Boolean(failure));
  if (!paused && !document.hidden) timer = setTimeout(refresh, REFRESH_MS);
}

function change(changes) {
  Object.assign(view, changes);
  const changed = Object.entries(view).filter(([name, value]) => value !== DEFAULT_VIEW[name]);
  location.replace(`#${new URLSearchParams(changed)}`);
  if ("open" in changes) show();
  else refresh();
}

document.addEventListener("click", ({ target }) => {
  if (target.dataset.sort) change({ sort: target.dataset.sort, offset: 0 });
  if (target.dataset.change) change(JSON.parse(target.dataset.change));
});
document.addEventListener("visibilitychange", () => document.hidden || paused || refresh());
find("#search").value = view.search;
find("#search").addEventListener("input", ({ target }) => change({ search: target.value.trim(), offset: 0 }));
find("#site-filter").addEventListener("click", () => change({ site: "", offset: 0 }));
find("#previous").addEventListener("click", () => change({ offset: Math.max(0, view.offset - PAGE_ROWS) }));
find("#next").addEventListener("click", () => change({ offset: Number(view.offset) + PAGE_ROWS }));
find("#pause").addEventListener("click", ({ target }) => {
  paused = !paused;
  target.textContent = paused ? "Resume" : "Pause";
  if (paused) clearTimeout(timer);
  else refresh();
});
refresh();
