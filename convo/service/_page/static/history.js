// The list of the token's conversations, with search and delete.

import { get, remove, sessionPath } from "./api.js";
import { byId, element, iconButton, setText, showStatus } from "./dom.js";
import { statusOf, timeText } from "./words.js";

const PAGE = 30;
const TYPING_PAUSE_MS = 200;

const [list, search, dialog] = ["sessions", "search", "confirm"].map(byId);
let items = new Map();
let pages = 1;
let latestLoad = 0;
let currentId = null;
let onDelete;

export function setUpHistory({ onDeleted, onProblem }) {
  let typing;
  search.oninput = () => {
    pages = 1;
    clearTimeout(typing);
    typing = setTimeout(() => loadSessions().catch(onProblem), TYPING_PAUSE_MS);
  };
  byId("older").onclick = () => {
    pages += 1;
    loadSessions().catch(onProblem);
  };
  byId("keep").onclick = () => dialog.close();
  onDelete = (session) => {
    byId("confirm-name").textContent = session.title.slice(0, 120);
    byId("erase").onclick = () => {
      dialog.close();
      search.focus(); // the button that had the focus is about to go
      remove(sessionPath(session.id)).then(() => onDeleted(session.id)).then(loadSessions).catch(onProblem);
    };
    dialog.showModal();
  };
}

export async function loadSessions() {
  const load = ++latestLoad;
  const sessions = [];
  let before = null;
  for (let count = 0; count === 0 || (before && count < pages); count++) {
    const query = new URLSearchParams({ limit: PAGE, search: search.value, ...(before && { before }) });
    const page = await get(`sessions?${query}`);
    sessions.push(...page.sessions);
    before = page.next;
  }
  if (load !== latestLoad) return;
  show(sessions);
  byId("older").hidden = !before;
  setText(byId("no-sessions"), sessions.length ? "" : search.value.trim() ? "Nothing matches." : "No conversations yet.");
}

export function clearSessions() {
  latestLoad += 1;
  search.value = "";
  show([]);
}

export function markCurrent(sessionId) {
  currentId = sessionId;
  for (const [id, item] of items) item.firstChild.ariaCurrent = id === sessionId ? "page" : null;
}

/** Moves as little as it can, which leaves the keyboard's focus where it is. */
function show(sessions) {
  const before = items;
  items = new Map(sessions.map((session) => [session.id, before.get(session.id) ?? newItem(session)]));
  for (const [id, item] of before) if (!items.has(id)) item.remove();
  for (const [index, session] of sessions.entries()) {
    const item = items.get(session.id);
    item.firstChild.href = `#${session.last_run_id}`;
    showStatus(item.querySelector(".status"), statusOf(session.status));
    setText(item.querySelector("time"), timeText(session.updated));
    if (list.children[index] !== item) list.insertBefore(item, list.children[index] ?? null);
  }
  markCurrent(currentId);
}

function newItem(session) {
  const facts = element("span.row", {}, element("time.quiet"), element("span.status"));
  const link = element("a", {}, element("span.task", { dir: "auto" }, session.title), facts);
  return element("li", {}, link, iconButton("delete", `Delete ${session.title.slice(0, 60)}`, () => onDelete(session)));
}
