// Figures and states as people read them.

const UNKNOWN = "–";
// Below this, a message that waits for the socket is simply on its way.
const MOVING_SECONDS = 0.1;
// The other reasons are what a publisher, a subscriber or the configuration asked for.
const LOSSES = ["queue_full", "no_memory", "overflow", "damaged", "refused"];

const rounded = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 });

function scaled(value, step, units) {
  if (value === null) return UNKNOWN;
  let unit = 0;
  for (; value >= step && unit < units.length - 1; unit++) value /= step;
  return `${rounded(value)} ${units[unit]}`;
}

export const count = (value) => (value === null ? UNKNOWN : rounded(value));
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const bytes = (value) => scaled(value, 1024, ["B", "KB", "MB", "GB", "TB"]);
export const rate = (bytesPerSecond) =>
  scaled(bytesPerSecond && 8 * bytesPerSecond, 1000, ["bit/s", "kbit/s", "Mbit/s", "Gbit/s"]);
export const longestWait = (figures) => Math.max(figures.smallWaitSeconds, figures.largeWaitSeconds);
export const isBehind = (subscriber) => subscriber.heldMessages > 0 || longestWait(subscriber) >= MOVING_SECONDS;

export function seconds(value) {
  if (value === null) return UNKNOWN;
  if (value < 1) return `${rounded(value * 1000)} ms`;
  if (value < 120) return `${rounded(value)} s`;
  if (value < 7200) return `${rounded(value / 60)} min`;
  return value < 172800 ? `${rounded(value / 3600)} h` : `${rounded(value / 86400)} days`;
}

export const discards = (byReason) =>
  Object.entries(byReason)
    .map(([reason, total]) => `${count(total)} ${reason.replace("_", " ")}`)
    .join(", ");

// A tone, a label, a few words and a sentence.
const REASONS = {
  congestion: [
    "warn",
    "held",
    "link is congested",
    "Its link is congested, so large messages are held and small ones pass.",
  ],
  probe: ["warn", "held", "testing the link", "A probe is finding out whether its link is calm."],
  site: ["large", "held", "its site's link is in use", "Subscribers at its site take turns at large messages."],
  window: [
    "bad",
    "blocked",
    "waiting for acks",
    "It has not acknowledged earlier messages, and no in-flight slot is free.",
  ],
  socket: [
    "large",
    "sending",
    "earlier data is still leaving",
    "It is behind earlier data: the link is full, or the client is not reading.",
  ],
  order: ["large", "sending", "small messages first", "Small messages are going ahead of this one."],
  spool: ["large", "sending", "reading from disk", "Its payload is being read back from the spool."],
  offline: ["plain", "offline", "", "It is not connected. Its session keeps these messages."],
};

function state(subscriber) {
  const { reason, online, congested, stalled, paused } = subscriber;
  if (!online) return REASONS.offline;
  if (stalled) return ["bad", "stalled", "takes nothing", "It is connected, but has stopped taking its messages."];
  if (isBehind(subscriber)) return REASONS[reason] ?? ["plain", reason, "", ""];
  if (paused) return ["bad", "paused", "no room for what it publishes", "It is paused until a subscriber catches up."];
  return congested ? ["warn", "congested", "nothing waits", "Its link is congested."] : ["good", "calm", "", ""];
}

export function explain(subscriber) {
  const [tone, label, cause, advice] = state(subscriber);
  return { tone, label, cause, advice };
}

export function headline(broker, late) {
  const online = plural(broker.subscribersOnline, "subscriber");
  const held = broker.heldMessages
    ? ` Holding ${plural(broker.heldMessages, "large message")} (${bytes(broker.heldBytes)}).`
    : "";
  if (broker.subscribersCongested) return `${count(broker.subscribersCongested)} of ${online} congested.${held}`;
  return late || held ? `Messages are waiting.${held}` : `${online} online, none congested.`;
}

function backlog(bridge) {
  const left = bridge.remainingSeconds ? `, about ${seconds(bridge.remainingSeconds)} to go` : "";
  return `Bridge ${bridge.name} is ${bytes(bridge.backlogBytes)} behind${left}.`;
}

export function alarms({ broker, bridges, history }) {
  const behind = bridges.find(({ state }) => state === "catching_up");
  const lost = discards(Object.fromEntries(Object.entries(broker.discarded).filter(([why]) => LOSSES.includes(why))));
  const discarding = broker.discardedTotal > history.discardedTotal[0];
  return [
    [broker.memoryFull, "bad", "Memory and spool are full."],
    [broker.publishersPaused, "bad", `${plural(broker.publishersPaused, "publisher")} paused for lack of room.`],
    [broker.spoolFailing, "bad", "The spool cannot be written. The log says why."],
    [lost && discarding, "bad", `Messages lost since the start: ${lost}.`],
    [broker.subscribersStalled, "warn", `${plural(broker.subscribersStalled, "subscriber")} stalled.`],
    [broker.bridgesDown, "warn", `${plural(broker.bridgesDown, "bridge")} down.`],
    [behind, "warn", behind && backlog(behind)],
  ].flatMap(([applies, tone, text]) => (applies ? [{ tone, text }] : []));
}

export function catchUp(broker) {
  const records = ["Recovered", "Live", "Doubled", "Denied", "Missing"]
    .filter((outcome) => broker[`syncRecords${outcome}`])
    .map((outcome) => `${count(broker[`syncRecords${outcome}`])} ${outcome.toLowerCase()}`);
  if (!broker.syncDevicesOnline && !records.length) return "";
  return (
    `Catch-up: ${count(broker.syncDevicesCatchingUp)} of ${plural(broker.syncDevicesOnline, "device")} behind, ` +
    `with ${plural(broker.syncRecordsLeft, "record")} to go. Records so far: ${records.join(", ") || "none"}.`
  );
}
