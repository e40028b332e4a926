// What the page is showing. It is kept in the address, so Back, bookmarks and shared links work.

const SORTS = ["worst", "backlog", "roundTrip", "rate", "discarded", "clientid"];
const DEFAULTS = { sort: "worst", search: "", site: "", offset: 0, bridgeOffset: 0, open: "" };
const MOST_OFFSET = 2 ** 31 - 1;

const asOffset = (text) => Math.min(MOST_OFFSET, Math.max(0, Number.parseInt(text, 10) || 0));

// Whatever is missing or makes no sense has its default.
function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  return {
    sort: SORTS.find((sort) => sort === given.get("sort")) ?? DEFAULTS.sort,
    search: given.get("search") ?? "",
    site: given.get("site") ?? "",
    offset: asOffset(given.get("offset")),
    bridgeOffset: asOffset(given.get("bridgeOffset")),
    open: given.get("open") ?? "",
  };
}

export const view = readAddress();

let listener = () => {};

// The listener is given the names of what has changed.
export function onViewChange(newListener) {
  listener = newListener;
}

function follow() {
  const wanted = readAddress();
  const changed = Object.keys(view).filter((name) => view[name] !== wanted[name]);
  Object.assign(view, wanted);
  if (changed.length) listener(changed);
}

// With `replace`, Back skips the view that this one follows.
export function changeView(changes, replace = false) {
  const entries = Object.entries({ ...view, ...changes }).filter(([name, value]) => value !== DEFAULTS[name]);
  // An empty fragment would scroll to the top.
  const address = `#${new URLSearchParams(entries.length ? entries : { sort: DEFAULTS.sort })}`;
  if (Object.entries(changes).every(([name, value]) => view[name] === value)) return;
  if (replace) location.replace(address);
  else location.hash = address;
  follow();
}

addEventListener("hashchange", follow);
