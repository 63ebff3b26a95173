// Holds the conversation at its end as it grows, until the reader scrolls away.

import { byId } from "./dom.js";

const NEAR_THE_END = 40;

const pane = byId("scroll");
const END = Symbol("the end");
let target = END;
let heldAt = 0;

/** Holds `element` at the top while what comes before it loads. With null, holds the end. */
export function keepInView(element) {
  target = element ?? END;
  hold();
}

function hold() {
  if (target === END) pane.scrollTop = pane.scrollHeight;
  else target?.scrollIntoView();
  heldAt = pane.scrollTop;
}

pane.addEventListener("scroll", () => {
  if (pane.scrollTop === heldAt) return;
  heldAt = pane.scrollTop;
  target = pane.scrollHeight - pane.scrollTop - pane.clientHeight < NEAR_THE_END ? END : null;
});

// What the reader unfolds must stay where it is, and not push the view to its end.
pane.addEventListener("click", (click) => {
  if (click.target.closest(".steps li summary, .block summary")) target = null;
});

const sizes = new ResizeObserver(hold);
sizes.observe(pane);
sizes.observe(byId("turns"));
