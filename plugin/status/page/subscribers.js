// The table of subscribers, and the details of one.

import { Order } from "./attention.js";
import { button, cell, figure, momentary, row, showPager, tag, waitFigure } from "./cells.js";
import { chart, WINDOW_SECONDS } from "./charts.js";
import { element, find, having, keyed, update } from "./dom.js";
import { view } from "./view.js";
import {
  brief,
  bytes,
  count,
  explain,
  isWaiting,
  listed,
  longestWait,
  name,
  rate,
  seconds,
  UNKNOWN,
  whyDiscarded,
} from "./words.js";

export const PAGE_ROWS = 15;
const COLUMNS = 7;
// One line, so that a row keeps its height. The details have all of it.
const TOPIC_CHARACTERS = 36;

export const subscriberOrder = new Order(find("#subscribers"));
const isOpen = ({ clientid }) => clientid === view.open;
let roundTrips = new Map(); // Of the rows in view, by key

// The broker is asked for these wherever they rank, so that a row which keeps its place still has live figures.
export const keysToKeep = () => subscriberOrder.items.map(({ key }) => key);

function subscriberRow(subscriber) {
  const { clientid, smallWaitingMessages: small, largeWaitingMessages: large, congested } = subscriber;
  const { tone, label, cause } = explain(subscriber);
  const open = isOpen(subscriber);
  const waits = isWaiting(subscriber);
  const backlog = waits && listed([small && `${count(small)} small`, large && `${count(large)} large`]);
  const pressing = subscriber.urgentWaitingMessages ? "urgent" : large && small && "small";
  const calm = congested && subscriber.calmRoundTripSeconds && `calm ${seconds(subscriber.calmRoundTripSeconds)}`;
  return row(subscriber, [
    cell(
      "",
      having(button(name(clientid), { open: open ? "" : clientid }), { "aria-expanded": open }),
      subscriber.site ?? subscriber.address,
    ),
    cell("", [tag(tone, label), cause], waits && brief(subscriber.oldestTopic, TOPIC_CHARACTERS)),
    waitFigure(
      waits && longestWait(subscriber),
      waits && pressing && `${pressing} ${seconds(subscriber[`${pressing}WaitSeconds`])}`,
    ),
    figure("Backlog", backlog ? bytes(subscriber.smallWaitingBytes + subscriber.largeWaitingBytes) : UNKNOWN, backlog),
    figure("Round trip", momentary(seconds(subscriber.roundTripSeconds)), calm, congested ? "warn" : ""),
    figure("Rate", momentary(rate(subscriber.rateBytesPerSecond))),
    figure("Discarded", count(subscriber.discardedTotal || null)),
  ]);
}

function facts(subscriber) {
  const lane = (size) =>
    `${count(subscriber[`${size}WaitingMessages`])} waiting (${bytes(subscriber[`${size}WaitingBytes`])}), ` +
    `${count(subscriber[`${size}SentMessages`])} sent (${bytes(subscriber[`${size}SentBytes`])})`;
  const { label, because } = explain(subscriber);
  const discards = Object.entries(subscriber.discarded).map(
    ([reason, total]) => `${count(total)}: ${whyDiscarded(reason)}`,
  );
  return {
    Client: name(subscriber.clientid),
    Address: subscriber.address ?? UNKNOWN,
    State: because ? `${label}: ${because}` : label,
    "Oldest topic": name(subscriber.oldestTopic) ?? UNKNOWN,
    Policy: `${subscriber.policy}, going by ${subscriber.probing ? "probes" : "ordinary traffic"}`,
    "Small lane": lane("small"),
    "Of those, urgent": lane("urgent"),
    "Large lane": `${lane("large")}, ${count(subscriber.heldMessages)} held`,
    Discarded: discards.join("; ") || "none",
  };
}

function detailRow(subscriber) {
  const terms = Object.entries(facts(subscriber)).map(([term, text]) => [
    element("dt", "", term),
    element("dd", "", text),
  ]);
  const samples = roundTrips.get(subscriber.key) ?? [];
  const line = (label, tone, column) => ({ label, tone, values: samples.map((sample) => sample[column]) });
  const times = samples.map(([time]) => time);
  const plot = chart("Round trip while in view", seconds, times, [line("latest", "warn", 1), line("calm", "good", 2)]);
  const content = having(element("td", "", element("div", "", element("dl", "", terms), plot)), { colspan: COLUMNS });
  return having(keyed(`${subscriber.key} detail`, element("tr", "detail", content)), { "data-item": subscriber.key });
}

function rememberRoundTrips(subscribers, uptime) {
  const samples = ({ key, roundTripSeconds, calmRoundTripSeconds }) => [
    ...(roundTrips.get(key) ?? []).filter(([time]) => time < uptime && time >= uptime - WINDOW_SECONDS),
    [uptime, roundTripSeconds ?? 0, calmRoundTripSeconds ?? 0],
  ];
  roundTrips = new Map(subscribers.map((each) => [each.key, samples(each)]));
}

function showControls(total) {
  showPager("#subscribers", "offset", { offset: view.offset, rows: PAGE_ROWS, total });
  find("#site-filter").hidden = !view.site;
  update("#site-filter", "Site ", name(view.site), " ×");
  const direction = ["clientid", "rate"].includes(view.sort) ? "ascending" : "descending";
  for (const header of document.querySelectorAll("[data-sort]"))
    header.parentNode.ariaSort = header.dataset.sort === view.sort ? direction : null;
}

export function showSubscribers({ subscribers, kept, totalCount, uptimeSeconds }) {
  const items = subscriberOrder.arrange(subscribers, kept, isOpen);
  // A link may name one that is on another page by now.
  if (!items.some(isOpen)) items.unshift(...kept.filter(isOpen));
  rememberRoundTrips(items, uptimeSeconds);
  update(
    "#subscribers tbody",
    items.map((each) => [subscriberRow(each), isOpen(each) && detailRow(each)]),
  );
  showControls(totalCount);
}
