// Keeps still what someone is reading or about to click. Its figures go on changing; its place does not.

import { isInUse, isSelected } from "./dom.js";

// After this long with no movement or key, nobody is taken to be there, so a page on a wall stays sorted.
const ATTENTION_MS = 30000;

let attended = null;
let attendedAt = 0;

function attend(node) {
  attended = node?.closest?.("main > section");
  attendedAt = performance.now();
}

for (const type of ["pointermove", "pointerdown", "focusin", "keydown"])
  document.addEventListener(type, ({ target }) => attend(target));
document.documentElement.addEventListener("mouseleave", () => attend(null));

const isAttended = (section) =>
  isSelected(section) || (section === attended && performance.now() - attendedAt < ATTENTION_MS);

// Call before an update. The sections above the one in use keep their height, so that it does not move.
export function holdLayout(hold) {
  const sections = [...document.querySelectorAll("main > section")];
  const inUse = hold ? sections.findLastIndex(isAttended) : -1;
  const heights = sections.map((section) => section.getBoundingClientRect().height);
  for (const [index, section] of sections.entries()) {
    section.classList.toggle("held", index < inUse);
    section.style.height = index < inUse ? `${heights[index]}px` : "";
  }
}

// A section that would appear or vanish above the one in use waits.
export function showSection(section, shown) {
  if (!section.classList.contains("held") && !(isAttended(section) && !section.hidden)) section.hidden = !shown;
}

// The order of one table's rows. Each item has a `key`, which is also that of its row.
export class Order {
  items = [];

  constructor(section) {
    this.section = section;
  }

  // The items that must keep their place: all while the table is attended, and otherwise those in use.
  fixed(isOpen = () => false) {
    if (isAttended(this.section)) return this.items;
    const rows = [...this.section.querySelectorAll("tbody tr")].filter(isInUse);
    return this.items.filter((item) => isOpen(item) || rows.some((row) => row.dataset.item === item.key));
  }

  // `wanted` is in the broker's order, and `others` has fresh figures for some that it lacks. The rest are `old`.
  arrange(wanted, others = [], isOpen) {
    const fixed = this.fixed(isOpen);
    const fresh = new Map([...others, ...wanted].map((item) => [item.key, item]));
    const room = Math.max(0, wanted.length - fixed.length);
    const items = wanted.filter(({ key }) => !fixed.some((item) => item.key === key)).slice(0, room);
    for (const item of fixed) items.splice(this.items.indexOf(item), 0, fresh.get(item.key) ?? { ...item, old: true });
    return (this.items = items);
  }

  // For a new view, in which nothing has a place yet.
  reset() {
    this.items = [];
  }
}
