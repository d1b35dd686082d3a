// Keeping a list's rows where they are, so that a click lands on the row that it was aimed at.

import { h } from "./dom.js";
import { held } from "./widgets.js";

/**
 * keysOf(found) names the rows that were loaded. Returns a function that takes the latest load,
 * and gives the load to draw, with a notice if that is an older one.
 */
export function newHold(keysOf) {
  let shown;
  return (found, hasSelection = false) => {
    const [before, after] = [shown ? keysOf(shown) : [], keysOf(found)];
    const holds = before.length && after.length && found.routine && !shown.unfinished &&
      (held() || hasSelection);
    if (!holds || JSON.stringify(before) === JSON.stringify(after)) shown = found;
    return [shown, shown !== found && h("p.notice.warn", { id: "behind", role: "status" },
      "This list is out of date. It holds still while you ",
      hasSelection ? "have jobs selected." : "are in it.")];
  };
}
