// Building elements, and bringing the page up to date in place. Text only ever enters it as text nodes.

export const find = (selector) => document.querySelector(selector);

// Children may be nested in arrays, and those that are false, 0 or empty are left out.
export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

export function having(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

// An element with a key stays the same element when its place among its siblings changes.
export const keyed = (key, node) => having(node, { "data-key": key });

export function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(node);
}

// Moving or removing such a node would drop the selection, or the keyboard's place.
export const isInUse = (node) => isSelected(node) || node.contains(document.activeElement);

const keyOf = (node, index) => node.dataset?.key ?? `${index} ${node.nodeName}`;
const hasText = (node) => [...node.childNodes].some((child) => child instanceof Text);

function updateNode(live, wanted) {
  if (live instanceof Text) {
    if (live.data !== wanted.data) live.data = wanted.data;
    return;
  }
  if (hasText(live) && isSelected(live)) return;
  for (const name of live.getAttributeNames()) if (!wanted.hasAttribute(name)) live.removeAttribute(name);
  for (const { name, value } of wanted.attributes)
    if (live.getAttribute(name) !== value) live.setAttribute(name, value);
  updateChildren(live, [...wanted.childNodes]);
}

function updateChildren(parent, wanted) {
  const before = [...parent.childNodes];
  const byKey = new Map(before.map((node, index) => [keyOf(node, index), node]));
  const after = wanted.map((node, index) => {
    const live = byKey.get(keyOf(node, index));
    if (live) updateNode(live, node);
    return live ?? node;
  });
  for (const [index, node] of before.entries()) {
    if (after.includes(node)) continue;
    if (isSelected(node)) after.splice(index, 0, node);
    else node.remove();
  }
  let next = parent.firstChild;
  for (const node of after) {
    if (node === next || (node.parentNode === parent && isInUse(node))) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

// Makes these the children of the element, changing only what differs, and nothing that is selected.
export function update(selector, ...children) {
  const parent = find(selector);
  if (!(hasText(parent) && isSelected(parent))) updateChildren(parent, [...element("div", "", children).childNodes]);
}
