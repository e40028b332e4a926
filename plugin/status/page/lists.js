// The short lists: sites, late messages, discards, transforms and catch-up.

import { Order, showSection } from "./attention.js";
import { button, cell, figure, momentary, row, tag, waitFigure } from "./cells.js";
import { element, find, update } from "./dom.js";
import {
  ago,
  bytes,
  clock,
  count,
  delays,
  listed,
  name,
  plural,
  rate,
  seconds,
  UNKNOWN,
  whyDiscarded,
} from "./words.js";

export const siteOrder = new Order(find("#sites"));
const lateOrder = new Order(find("#late"));
const discardOrder = new Order(find("#discards"));
const transformOrder = new Order(find("#transforms"));

function showList(order, items, toCells, note) {
  const shown = order.arrange(items);
  showSection(order.section, shown.length);
  update(`#${order.section.id} .bar .quiet`, note);
  update(
    `#${order.section.id} tbody`,
    shown.map((item) => row(item, toCells(item))),
  );
}

function siteCells(site) {
  const backlog = [plural(site.waitingMessages, "message"), site.heldMessages && `${count(site.heldMessages)} held`];
  return [
    cell("", button(site.name, { site: site.name, offset: 0 })),
    cell("", [site.congested && tag("warn", `${count(site.congested)} congested`), plural(site.members, "subscriber")]),
    waitFigure(site.waitSeconds),
    site.waitingMessages ? figure("Backlog", bytes(site.waitingBytes), listed(backlog)) : figure("Backlog", UNKNOWN),
    figure("Round trip", momentary(seconds(site.roundTripSeconds))),
    figure("Rate", momentary(rate(site.rateBytesPerSecond))),
    figure("In transit", count(site.transfers || null), site.transfers && "large"),
  ];
}

const whom = (item) => cell("", element("b", "", name(item.name)), item.bridge && "bridge");
const when = (label, item) => figure(label, clock(item.at), !item.old && momentary(ago(item.ageSeconds)));

const lateCells = (message) => [
  whom(message),
  cell("", name(message.topic), bytes(message.bytes)),
  cell("", delays(message.reasons)),
  figure("Waited", seconds(message.waitSeconds), "", "warn"),
  when("Left", message),
];

const discardCells = (discard) => [
  whom(discard),
  cell("", name(discard.topic) ?? UNKNOWN),
  cell("", [discard.lost && tag("bad", "lost"), whyDiscarded(discard.reason)]),
  figure("Messages", count(discard.messages), "", discard.lost ? "bad" : ""),
  when("Latest", discard),
];

const transformCells = (transform) => [
  cell("", element("b", "", name(transform.bridge)), transform.direction === "in" ? "inwards" : "outwards"),
  cell("", name(transform.filter), name(transform.file)),
  figure("Taken", count(transform.inMessages)),
  figure("Given", count(transform.outMessages)),
  figure("Dropped", count(transform.droppedMessages)),
  figure("Failed", count(transform.failedMessages), "", transform.failedMessages ? "bad" : ""),
  figure("Time for each", seconds(transform.inMessages ? transform.timeSeconds / transform.inMessages : null)),
];

// An event's time is worked out once, or it would waver with each answer's delay.
function dated(order, events, receivedAt) {
  return events.map((event) => {
    const key = `${event.serial} ${event.reason} ${event.name}`;
    const known = order.items.find((item) => item.key === key && item.messages === event.messages);
    return { ...event, key, at: known?.at ?? receivedAt - 1000 * event.ageSeconds };
  });
}

function catchUp(broker) {
  const records = ["Recovered", "Live", "Doubled", "Denied", "Missing"]
    .filter((outcome) => broker[`syncRecords${outcome}`])
    .map((outcome) => `${count(broker[`syncRecords${outcome}`])} ${outcome.toLowerCase()}`);
  if (!broker.syncDevicesOnline && !records.length) return "";
  return (
    `Catch-up: ${count(broker.syncDevicesCatchingUp)} of ${plural(broker.syncDevicesOnline, "device")} behind, ` +
    `with ${plural(broker.syncRecordsLeft, "record")} to go. Records so far: ${records.join(", ") || "none"}.`
  );
}

export function showLists({ sites, siteCount, late, lateAfterSeconds, discards, transforms, broker, receivedAt }) {
  const worstSites = sites.map((site) => ({ ...site, key: site.name }));
  showList(
    siteOrder,
    worstSites,
    siteCells,
    siteCount > sites.length && `the worst ${sites.length} of ${count(siteCount)}`,
  );
  const lateNote = `${count(broker.lateTotal)} waited over ${seconds(lateAfterSeconds)} since the start`;
  showList(lateOrder, dated(lateOrder, late, receivedAt), lateCells, lateAfterSeconds && lateNote);
  showList(
    discardOrder,
    dated(discardOrder, discards, receivedAt),
    discardCells,
    `${count(broker.discardedTotal)} since the start`,
  );
  const programs = transforms.map((transform, index) => ({ ...transform, key: String(index) }));
  const waiting = broker.transformWaitingMessages;
  showList(transformOrder, programs, transformCells, waiting && `${plural(waiting, "message")} waiting`);
  showSection(find("#catch-up"), catchUp(broker));
  update("#catch-up", catchUp(broker));
}
