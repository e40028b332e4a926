// Who is in trouble, and why. The worst trouble is the headline.

import { element, find, having, keyed, update } from "./dom.js";
import { WINDOW_SECONDS } from "./charts.js";
import {
  ago,
  brief,
  bytes,
  count,
  delays,
  explain,
  isRationed,
  LATE_SECONDS,
  longestWait,
  plural,
  seconds,
  whyDiscarded,
} from "./words.js";

const TONES = ["bad", "warn", "plain"];
const MOST_NAMES = 3;
// Discards count as going on for this long after the last.
const GOING_ON_SECONDS = 30;
// A small message that has waited this long is an alarm. Large ones are meant to wait.
const FAR_BEHIND_SECONDS = 10;

// "a", "a and b", or "a, b, c and 4 others".
function names(items, total = items.length) {
  const parts = items.slice(0, MOST_NAMES).map((item) => element("b", "", brief(item.name ?? item.clientid)));
  if (total > parts.length) parts.push(plural(total - parts.length, "other"));
  return parts.map((part, i) => [i === 0 ? "" : i === parts.length - 1 ? " and " : ", ", part]);
}

const be = (total) => (total === 1 ? " is" : " are");
const bridgeNames = (bridges, total = bridges.length) => [total === 1 ? "Bridge " : "Bridges ", names(bridges, total)];
const sum = (items, key) => items.reduce((total, item) => total + item[key], 0);
const backlogOf = (bridges) =>
  `${plural(sum(bridges, "backlogMessages"), "message")} (${bytes(sum(bridges, "backlogBytes"))})`;
const trouble = (tone, text, detail) => ({ tone, text, detail });

// The broker lists only some of the clients if many are losing messages, so this gives no number of others.
function losers(rows) {
  const distinct = rows.filter((row, i) => rows.findIndex((other) => other.name === row.name) === i);
  const some = distinct.slice(0, MOST_NAMES);
  const who = distinct.every((row) => row.bridge)
    ? [some.length > 1 ? "bridges " : "bridge ", names(some)]
    : names(some);
  return [who, distinct.length > some.length && ", among others,"];
}

const reasons = (rows) => [...new Set(rows.map((row) => whyDiscarded(row.reason)))].join("; ");

function losses({ discards, broker }) {
  const recent = discards.filter((row) => row.lost && row.ageSeconds < WINDOW_SECONDS);
  const now = recent.filter((row) => row.ageSeconds < GOING_ON_SECONDS);
  const total = `${plural(broker.lostTotal, "message")} lost since the broker started.`;
  if (now.length)
    return trouble("bad", ["Messages for ", losers(now), ` are being discarded: ${reasons(now)}.`], total);
  if (!recent.length) return null;
  const last = ago(Math.min(...recent.map((row) => row.ageSeconds)));
  return trouble("warn", ["Messages for ", losers(recent), ` were discarded ${last}: ${reasons(recent)}.`], total);
}

// A client asked for these, so they are no alarm. But it may be waiting for them all the same.
function unsent({ discards }) {
  const rows = discards.filter(
    (row) => ["expired", "oversize"].includes(row.reason) && row.ageSeconds < GOING_ON_SECONDS,
  );
  return rows.length && trouble("plain", ["Messages for ", losers(rows), ` are being discarded: ${reasons(rows)}.`]);
}

const spoolFailing = ({ broker }) =>
  broker.spoolFailing && trouble("bad", "The spool's disk cannot be written.", "The log says why.");

const memoryFull = ({ broker }) => broker.memoryFull && trouble("bad", "Memory and spool are full.");

function pausedPublishers({ broker: { publishersPaused: total }, paused }) {
  return (
    paused.length &&
    trouble("bad", [names(paused, total), be(Math.max(total, 1)), " paused: there is no room for more messages."])
  );
}

function bridgesDown({ broker: { bridgesDown: total }, bridges }) {
  const down = bridges.filter(({ state }) => state === "down");
  if (!total) return null;
  const waiting = sum(down, "backlogMessages");
  const backlog = waiting ? `${total > down.length ? "at least " : ""}${backlogOf(down)}` : "nothing";
  const who = down.length ? bridgeNames(down, total) : plural(total, "bridge");
  return trouble(waiting ? "bad" : "warn", [who, be(total), ` down, with ${backlog} waiting.`]);
}

function bridgesPaused({ bridges }) {
  const paused = bridges.filter((bridge) => bridge.paused);
  const text = [bridgeNames(paused), be(paused.length), ` paused by a command, with ${backlogOf(paused)} waiting.`];
  return paused.length && trouble("warn", text);
}

const isOutOfQuota = (bridge) => isRationed(bridge) && bridge.quotaUsedBytes >= bridge.quotaBytes;
const rationing = (bridges, effect) =>
  bridges.length && trouble("warn", [bridgeNames(bridges), be(bridges.length), effect]);

const bridgesOutOfQuota = ({ bridges }) =>
  rationing(bridges.filter(isOutOfQuota), " out of quota: only urgent messages are sent.");

function bridgesNearQuota({ bridges }) {
  const near = bridges.filter((bridge) => isRationed(bridge) && !isOutOfQuota(bridge));
  return rationing(near, " near the quota: large messages and backlogs wait.");
}

// A bridge with little to send may still be stuck.
function bridgesBehind({ bridges }) {
  const isBehind = (bridge) => bridge.state === "catching_up" || bridge.oldestSeconds >= FAR_BEHIND_SECONDS;
  const behind = bridges.filter(
    (bridge) => bridge.state !== "down" && !bridge.paused && !isRationed(bridge) && isBehind(bridge),
  );
  const left = Math.max(...behind.map((bridge) => bridge.remainingSeconds));
  const backlog = `${backlogOf(behind)} to send${left >= 1 ? `, which should take ${seconds(left)}` : ""}`;
  return behind.length && trouble("warn", [bridgeNames(behind), be(behind.length), ` behind, with ${backlog}.`]);
}

// These are in no bridge's backlog yet.
function transformsBehind({ broker: { transformWaitingMessages: waiting }, transforms }) {
  const left = (waiting * sum(transforms, "timeSeconds")) / sum(transforms, "inMessages");
  const text = `Transforms are behind, with ${plural(waiting, "message")} waiting for a program.`;
  return left >= LATE_SECONDS && trouble("warn", text);
}

function setAside({ bridges }) {
  const some = bridges.filter((bridge) => bridge.setAsideMessages);
  const text = ` set aside ${plural(sum(some, "setAsideMessages"), "message")} that could not cross.`;
  return some.length && trouble("warn", [bridgeNames(some), text], "The command listSetAside says why.");
}

function subscribersBehind({ behind, behindCount: total, broker }) {
  if (!total) return null;
  const [worst] = behind;
  const wait = longestWait(worst);
  const { because } = explain(worst);
  const isLate = wait >= LATE_SECONDS;
  const state = isLate
    ? `${total > 1 ? "up to " : ""}${seconds(wait)} behind`
    : worst.stalled
      ? "stalled"
      : "congested";
  const text = [
    names(behind, total),
    be(total),
    ` ${state}`,
    total === 1 && (isLate || worst.stalled) ? `: ${because}.` : ".",
  ];
  const slowest = [
    total > 1 && ["Slowest is ", names([worst]), `: ${because}. `],
    ["Its oldest message, on ", brief(worst.oldestTopic), `, has waited ${seconds(wait)}.`],
  ];
  const alarming = broker.subscribersStalled || broker.smallWaitSeconds >= FAR_BEHIND_SECONDS;
  return trouble(alarming ? "bad" : "warn", text, isLate && slowest);
}

function lateLately({ late: [last] }) {
  if (!last || last.ageSeconds >= WINDOW_SECONDS) return null;
  const what = [`A message for ${last.bridge ? "bridge " : ""}`, names([last]), " on ", brief(last.topic)];
  return trouble("plain", [what, ` was late ${ago(last.ageSeconds)}: ${delays(last.reasons)}.`]);
}

// Of two with the same tone, the earlier here is the worse.
const CHECKS = [
  losses,
  spoolFailing,
  bridgesDown,
  pausedPublishers,
  subscribersBehind,
  memoryFull,
  bridgesPaused,
  bridgesOutOfQuota,
  bridgesNearQuota,
  bridgesBehind,
  transformsBehind,
  setAside,
  unsent,
  lateLately,
];

function allClear({ broker }) {
  const bridges = broker.bridgesTotal ? `, ${plural(broker.bridgesTotal, "bridge")} up` : "";
  return {
    ...trouble("good", "Nobody is in trouble.", `${count(broker.subscribersOnline)} connected${bridges}.`),
    key: "clear",
  };
}

function troubles(status) {
  const found = CHECKS.map((check) => ({ ...(check(status) || {}), key: check.name }));
  const ordered = TONES.flatMap((tone) => found.filter((each) => each.tone === tone));
  return ordered.some(({ tone }) => tone !== "plain") ? ordered : [allClear(status), ...ordered];
}

const line = ({ key, tone, text, detail }) => keyed(key, element("p", tone, text, detail && [" ", detail]));

function show(tone, headline, ...lines) {
  find("#verdict").dataset.tone = tone;
  update("#verdict", element("h2", "", headline), lines);
  document.title = `${{ bad: "● ", warn: "○ " }[tone] ?? ""}Mosquitto Lanes`;
}

export function showVerdict(status) {
  const [worst, ...others] = troubles(status);
  show(worst.tone, worst.text, worst.detail && keyed("detail", element("p", "", worst.detail)), others.map(line));
}

export function showFailure(headline, detail) {
  const alert = (text) => having(element("span", "", text), { id: "connection", role: "alert" });
  // Nothing matters more, so this does not wait for a selection to end.
  if (!find("#connection")) find("#verdict").replaceChildren();
  show("bad", alert(headline), detail && keyed("detail", element("p", "", detail)));
}
