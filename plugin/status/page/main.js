// Fetches the figures once a second, and shows them. The broker sorts and searches, so size does not matter here.

import { holdLayout } from "./attention.js";
import { BRIDGE_ROWS, bridgeOrder, showBridges } from "./bridges.js";
import { showCharts } from "./charts.js";
import { find, isSelected, update } from "./dom.js";
import { showLists, siteOrder } from "./lists.js";
import { keysToKeep, PAGE_ROWS, showSubscribers, subscriberOrder } from "./subscribers.js";
import { showFailure, showVerdict } from "./verdict.js";
import { changeView, onViewChange, view } from "./view.js";
import { clock, seconds } from "./words.js";

const REFRESH_MS = 1000;
// A little longer than the broker takes to say that it is busy.
const TIMEOUT_MS = 6000;
// The broker keeps this much of a name, and of a longer one half as much of its end.
const NAME_BYTES = 256;
// The headline goes by these, so that a hub need not send all of its bridges every second.
const WORST_BRIDGES = 100;

let latest = null;
let isNewView = false; // And not yet shown
let failedAt = 0;
let paused = false;
let typing = false;
let timer = 0;
let fetching = null;

const byteLength = (text) => new TextEncoder().encode(text).length;

function searchable(text) {
  if (byteLength(text) <= NAME_BYTES) return text;
  const end = [...text].slice(-NAME_BYTES / 2);
  while (byteLength(end.join("")) > NAME_BYTES / 2) end.shift();
  return end.join("");
}

async function fetchStatus(signal) {
  // fetch() refuses an address that holds a user and password, as the page's own may.
  const url = new URL("status.json", location.origin + location.pathname);
  const extent = { count: PAGE_ROWS, keep: keysToKeep(), bridges: WORST_BRIDGES };
  url.search = new URLSearchParams({ ...view, ...extent, search: searchable(view.search) });
  const response = await fetch(url, { signal: AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]) });
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return { ...(await response.json()), receivedAt: Date.now() };
}

function showFreshness() {
  const old = latest && (paused || failedAt);
  find("main").classList.toggle("stale", Boolean(old));
  update(
    "#freshness",
    old ? `Figures from ${clock(latest.receivedAt)}` : isSelected(find("main")) && "Selected text is not updated",
  );
}

function show() {
  holdLayout(!isNewView);
  if (isNewView) for (const order of [subscriberOrder, bridgeOrder, siteOrder]) order.reset();
  isNewView = false;
  find("main").classList.remove("blank");
  update("#about", `${latest.version} · ${latest.policy} policy · up ${seconds(latest.uptimeSeconds)}`);
  for (const showPart of [showVerdict, showCharts, showBridges, showSubscribers, showLists]) showPart(latest);
}

function showError({ status, message }) {
  const since = clock(failedAt);
  const headline =
    {
      400: `This address cannot be shown: ${message}`,
      401: "The broker no longer accepts this password. Load the page again.",
      503: `The broker has been too busy to answer since ${since}.`,
    }[status] ?? `Cannot reach the broker since ${since}.`;
  showFailure(
    headline,
    latest && `The figures below are old: they are from ${clock(latest.receivedAt)}. Still trying.`,
  );
}

// A list may have shrunk, or a link be older than the list.
function offsetsWithin({ totalCount, bridgeCount }) {
  const within = (offset, total, rows) => (offset < total ? offset : Math.max(0, Math.ceil(total / rows) - 1) * rows);
  return {
    offset: within(view.offset, totalCount, PAGE_ROWS),
    bridgeOffset: within(view.bridgeOffset, bridgeCount, BRIDGE_ROWS),
  };
}

async function refresh() {
  clearTimeout(timer);
  fetching?.abort();
  const { signal } = (fetching = new AbortController());
  const askedAt = Date.now();
  const answer = await fetchStatus(signal).catch((error) => ({ error }));
  // If that changes the view, it starts another refresh, which aborts this one.
  if (!signal.aborted && !answer.error) changeView(offsetsWithin(answer), true);
  if (signal.aborted) return;
  if (!paused && !document.hidden) timer = setTimeout(refresh, REFRESH_MS);
  if (answer.error) {
    failedAt ||= askedAt;
    showError(answer.error);
  } else {
    [latest, failedAt] = [answer, 0];
    show();
  }
  showFreshness();
}

function setPaused(value) {
  paused = value;
  update("#pause", paused ? "Resume" : "Pause");
  if (paused) {
    clearTimeout(timer);
    fetching?.abort();
  } else refresh();
  showFreshness();
}

onViewChange((changed) => {
  typing = false;
  if (find("#search").value.trim() !== view.search) find("#search").value = view.search;
  isNewView ||= changed.some((name) => name !== "open");
  const isAtHand =
    latest && !isNewView && (!view.open || subscriberOrder.items.some(({ clientid }) => clientid === view.open));
  if (isAtHand) showSubscribers(latest);
  else refresh();
});

document.addEventListener("click", ({ target }) => {
  const { sort, change } = target.closest("button")?.dataset ?? {};
  if (sort) changeView({ sort, offset: 0 });
  if (change) changeView(JSON.parse(change));
});
// All the keystrokes of one search are one step for Back.
find("#search").addEventListener("input", ({ target }) => {
  changeView({ search: target.value.trim(), offset: 0, bridgeOffset: 0 }, typing);
  typing = view.search !== "";
});
find("#search").addEventListener("change", () => (typing = false));
find("#pause").addEventListener("click", () => setPaused(!paused));
document.addEventListener("selectionchange", showFreshness);
document.addEventListener("visibilitychange", () => document.hidden || paused || refresh());
find("#search").value = view.search;
refresh();
