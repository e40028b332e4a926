// The parts that the tables share.

import { element, find, having, keyed, update } from "./dom.js";
import { count, LATE_SECONDS, seconds, UNKNOWN } from "./words.js";

export const cell = (className, main, note) =>
  element("td", className, element("div", "", main), note && element("small", "", note));

// A figure that has a heading of its own on a phone, where a row is a card.
export const figure = (label, main, note, tone = "") =>
  having(cell(`number ${tone} ${main === UNKNOWN ? "empty" : ""}`, main, note), { "data-label": label });

export const waitFigure = (wait, note) =>
  figure("Longest wait", wait ? seconds(wait) : UNKNOWN, note, wait >= LATE_SECONDS ? "warn" : "");

// For what holds only at the moment that it is read, such as a rate. The style sheet marks it once it is old.
export const momentary = (text) =>
  text === UNKNOWN ? text : element("span", "momentary", element("i", "", "was "), text);

export const tag = (tone, text) => element("span", `tag ${tone}`, text);

// A click changes the view.
export const button = (content, change) =>
  having(element("button", "", content), { type: "button", "data-change": JSON.stringify(change) });

export const row = (item, cells) =>
  having(keyed(item.key, element("tr", item.old && "old", cells)), { "data-item": item.key });

export function showPager(selector, parameter, { offset, rows, total }) {
  const [previous, next] = find(selector).querySelectorAll(".turn");
  const end = Math.min(total, offset + rows);
  update(`${selector} .range`, total ? `${count(offset + 1)}–${count(end)} of ${count(total)}` : "None");
  // A disabled button would lose the keyboard's focus.
  for (const [turn, to] of [
    [previous, Math.max(0, offset - rows)],
    [next, end < total ? end : offset],
  ])
    having(turn, { "aria-disabled": to === offset, "data-change": JSON.stringify({ [parameter]: to }) });
}
