// The table of bridges.

import { Order, showSection } from "./attention.js";
import { cell, figure, momentary, row, showPager, tag, waitFigure } from "./cells.js";
import { element, find, having, update } from "./dom.js";
import { view } from "./view.js";
import { bytes, count, isRationed, listed, name, plural, rate, seconds, UNKNOWN } from "./words.js";

export const BRIDGE_ROWS = 10;

export const bridgeOrder = new Order(find("#bridges"));

const STATES = {
  down: ["bad", "down"],
  catching_up: ["warn", "catching up"],
};

function stateCell(bridge) {
  const [tone, label] = STATES[bridge.state] ?? ["good", "up"];
  const progress = having(element("progress"), { value: bridge.progress, "aria-label": "Sent so far" });
  const tags = [tag(tone, label), bridge.paused && tag("warn", "paused"), isRationed(bridge) && tag("warn", "quota")];
  const notes = [
    bridge.quotaBytes && `${bytes(bridge.quotaUsedBytes)} of ${bytes(bridge.quotaBytes)} quota`,
    bridge.quic && bridge.state !== "down" && "by QUIC",
    bridge.state === "ordinary" && "ordinary far end",
    plural(bridge.connections, "connection"),
    bridge.journaled ? "journaled" : "no journal",
  ];
  return cell("", [tags, bridge.state === "catching_up" && progress], listed(notes));
}

function bridgeRow(bridge) {
  const whileUp = (text) => (bridge.state === "down" ? UNKNOWN : momentary(text));
  const left = bridge.state === "catching_up" && bridge.remainingSeconds && `${seconds(bridge.remainingSeconds)} to go`;
  const unsent = [
    bridge.setAsideMessages && `${count(bridge.setAsideMessages)} set aside`,
    bridge.discardedMessages && `${count(bridge.discardedMessages)} discarded`,
  ];
  return row(bridge, [
    cell("", element("b", "", name(bridge.name)), bridge.outgoing ? "outgoing" : "incoming"),
    stateCell(bridge),
    waitFigure(bridge.oldestSeconds, left),
    figure("Backlog", bytes(bridge.backlogBytes), plural(bridge.backlogMessages, "message")),
    figure("Round trip", whileUp(seconds(bridge.roundTripSeconds))),
    figure("Rate", whileUp(rate(bridge.rateBytesPerSecond))),
    figure("Sent", count(bridge.sentMessages), listed(unsent)),
  ]);
}

export function showBridges({ bridges, bridgePage, bridgeCount }) {
  const withKeys = (list) => list.map((bridge) => ({ ...bridge, key: bridge.clientid }));
  const items = bridgeOrder.arrange(withKeys(bridgePage), withKeys(bridges));
  showSection(find("#bridges"), items.length);
  update("#bridges tbody", items.map(bridgeRow));
  showPager("#bridges", "bridgeOffset", { offset: view.bridgeOffset, rows: BRIDGE_ROWS, total: bridgeCount });
}
