// The list of the token's runs, newest first.

import { get } from "./api.js";
import { byId, element, showStatus } from "./dom.js";
import { statusOf, timeText } from "./words.js";

const PAGE = 30;

const items = new Map();
let olderThan; // undefined before the first page, and null after the last

export async function loadNewest() {
  const page = await load({});
  if (olderThan === undefined) noteOlder(page.next);
}

export async function loadOlder() {
  noteOlder((await load({ before: olderThan })).next);
}

export function clearRuns() {
  items.clear();
  noteOlder(undefined);
  byId("runs").replaceChildren();
}

/** Adds a run, or updates it in place, which leaves the keyboard's focus where it is. */
export function showRun(run) {
  if (!items.has(run.id)) insert(run);
  showStatus(items.get(run.id).querySelector(".status"), statusOf(run.status));
  byId("no-runs").hidden = true;
}

export function markCurrentRun() {
  for (const link of byId("runs").querySelectorAll("a")) {
    link.ariaCurrent = link.hash === location.hash ? "page" : null;
  }
}

async function load(query) {
  const page = await get(`runs?${new URLSearchParams({ limit: PAGE, ...query })}`);
  page.runs.forEach(showRun);
  byId("no-runs").hidden = items.size > 0;
  return page;
}

function noteOlder(cursor) {
  olderThan = cursor;
  byId("older").hidden = !cursor;
}

function insert(run) {
  const link = element(
    "a",
    { href: `#${run.id}` },
    element("span.task", { dir: "auto" }, run.task.slice(0, 120)),
    element("span.row", {}, element("span.status"), element("span.quiet", {}, timeText(run.created))),
  );
  const item = element("li", { "data-created": run.created }, link);
  const list = byId("runs");
  list.insertBefore(item, [...list.children].find((other) => other.dataset.created < run.created) ?? null);
  items.set(run.id, item);
  markCurrentRun();
}
