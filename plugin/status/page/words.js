// Figures, names and states as people read them.

import { element, having } from "./dom.js";

export const UNKNOWN = "–";
// Below this, a message that waits for the socket is simply on its way.
const MOVING_SECONDS = 0.1;
export const LATE_SECONDS = 1;
const BRIEF_NAME_CHARACTERS = 60;
// These would turn the text around them, or make two names look like one.
const UNSEEN = /[\p{Bidi_Control}\u00ad\u200b\u2028\u2029\u2060\ufeff]/gu;

const rounded = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 });
export const count = (value) => (value == null ? UNKNOWN : Math.round(value).toLocaleString("en"));
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

export const listed = (parts) => parts.filter(Boolean).join(", ");

function scaled(value, step, units) {
  if (value == null) return UNKNOWN;
  let unit = 0;
  for (; value >= step && unit < units.length - 1; unit++) value /= step;
  return `${unit ? rounded(value) : count(value)} ${units[unit]}`;
}

export const bytes = (value) => scaled(value, 1024, ["B", "KB", "MB", "GB", "TB"]);
export const rate = (bytesPerSecond) =>
  scaled(bytesPerSecond ? 8 * bytesPerSecond : null, 1000, ["bit/s", "kbit/s", "Mbit/s", "Gbit/s"]);

export function seconds(value) {
  if (value == null) return UNKNOWN;
  if (value < 1) return `${rounded(value * 1000)} ms`;
  if (value < 120) return `${rounded(value)} s`;
  if (value < 7200) return `${rounded(value / 60)} min`;
  return value < 172800 ? `${rounded(value / 3600)} h` : `${rounded(value / 86400)} days`;
}

export const ago = (age) => (age < 2 ? "just now" : `${seconds(Math.round(age))} ago`);

// With its day, unless that is today.
export function clock(milliseconds) {
  const time = new Date(milliseconds);
  const today = time.toDateString() === new Date().toDateString();
  return time.toLocaleString([], { ...(today ? {} : { dateStyle: "medium" }), timeStyle: "medium" });
}

const codePoint = (character) => `‹U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}›`;

// A client id or a topic, which may run in either direction without disturbing its neighbours.
export const name = (text) => text && element("bdi", "", text.replace(UNSEEN, codePoint));

// For a sentence. A long one loses its middle, because ids and topics differ at their end.
export function brief(text, most = BRIEF_NAME_CHARACTERS) {
  const characters = [...(text ?? "")];
  if (characters.length <= most) return name(text);
  const ends = [characters.slice(0, most / 3), characters.slice((-2 * most) / 3)];
  return having(name(ends.map((end) => end.join("")).join("…")), { title: text });
}

export const longestWait = (figures) => Math.max(figures.smallWaitSeconds, figures.largeWaitSeconds);
export const isWaiting = (subscriber) => subscriber.heldMessages > 0 || longestWait(subscriber) >= MOVING_SECONDS;

// From this part of its quota on, a bridge holds back its bulk.
const RATIONED_FROM = 0.8;
export const isRationed = (bridge) =>
  bridge.quotaBytes > 0 && bridge.quotaUsedBytes >= RATIONED_FROM * bridge.quotaBytes;

const DISCARDS = {
  queue_full: "the queue is full (max_queued_messages or max_queued_bytes)",
  overflow: "memory and spool are full",
  no_memory: "the broker is out of memory",
  damaged: "the disk gave back damaged data",
  refused: "the far end refuses them",
  superseded: "newer ones replaced them",
  expired: "they expired while waiting",
  denied: "an ACL or a plugin denies them",
  oversize: "they are larger than the client accepts",
  session_ended: "the session ended",
  purged: "a command purged them",
};

export const whyDiscarded = (reason) => DISCARDS[reason] ?? reason.replaceAll("_", " ");

const DELAYS = {
  congestion: "held for congestion",
  probe: "held for a probe",
  site: "waiting for its site's link",
  window: "waiting for acks",
  socket: "behind earlier data",
  order: "behind smaller messages",
  spool: "being read from disk",
  link: "on the link or queued for it",
  rate: "held by the rate cap",
  quota: "held by the quota",
  paused: "while some or all topics were paused",
  unknown: "before late_after was set",
};

export const delays = (byReason) =>
  Object.entries(byReason)
    .sort(([, one], [, other]) => other - one)
    .map(([reason, time]) => `${seconds(time)} ${DELAYS[reason] ?? reason}`)
    .join(", ");

// A tone, a label, a few words, and what follows "because".
const STATES = {
  congestion: ["warn", "held", "link is congested", "its link is congested, so large messages are held"],
  probe: ["warn", "held", "testing the link", "the broker is testing whether its link is calm"],
  site: ["large", "held", "its site's link is in use", "it takes turns with others on its site's link"],
  window: ["bad", "blocked", "waiting for acks", "it has not acknowledged earlier messages"],
  socket: ["large", "sending", "earlier data is still leaving", "its link is full, or it reads too slowly"],
  order: ["large", "sending", "small messages first", "small messages are going first"],
  spool: ["large", "sending", "reading from disk", "its messages are being read back from disk"],
  offline: ["plain", "offline", "", "it is not connected"],
  stalled: ["bad", "stalled", "takes nothing", "it is connected, but has stopped taking its messages"],
  paused: ["bad", "paused", "no room for what it publishes", "there is no room for what it publishes"],
  congested: ["warn", "congested", "nothing waits", "its link is congested"],
  calm: ["good", "calm", "", ""],
  gone: ["plain", "gone", "its session has ended", ""],
};

function stateOf(subscriber) {
  if (subscriber.old) return "gone";
  if (!subscriber.online) return "offline";
  if (subscriber.stalled) return "stalled";
  if (isWaiting(subscriber)) return subscriber.reason in STATES ? subscriber.reason : "socket";
  return subscriber.paused ? "paused" : subscriber.congested ? "congested" : "calm";
}

export function explain(subscriber) {
  const [tone, label, cause, because] = STATES[stateOf(subscriber)];
  return { tone, label, cause, because };
}
