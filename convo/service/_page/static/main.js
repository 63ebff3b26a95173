// Joins the parts: signing in, and showing the run that the address names.

import { token } from "./api.js";
import { setUpComposer, showComposer } from "./composer.js";
import { byId } from "./dom.js";
import { clearSessions, loadSessions, markCurrent, setUpHistory } from "./history.js";
import { Session } from "./session.js";
import { storage } from "./storage.js";

const LIST_REFRESH_MS = 10_000;
const LIST_GATHER_MS = 100;

let session = null;
let listTimer;

function showProblem(error) {
  byId("problem").textContent = error?.message ?? "";
}

function showMenu(isOpen) {
  byId("menu").ariaExpanded = isOpen;
}

function updateComposer() {
  showComposer({ continues: session.id !== null, held: session.isBusy });
}

function runChanged(hasNewStatus) {
  markCurrent(session.id);
  updateComposer();
  if (!hasNewStatus) return;
  clearTimeout(listTimer);
  listTimer = setTimeout(refreshList, LIST_GATHER_MS);
  // On a touch screen, the message box would bring up a keyboard that hides the answer.
  const next = matchMedia("(pointer: coarse)").matches ? "scroll" : "message";
  if (!session.isBusy && document.activeElement === document.body) byId(next).focus();
}

async function showAddress() {
  const runId = location.hash.slice(1);
  showMenu(false);
  if (session?.reveal(runId)) return;
  session?.close();
  showProblem(null);
  markCurrent(null);
  const opened = (session = new Session({ onChange: runChanged, onProblem: showProblem }));
  if (runId) {
    // Until the session is known, a message would start a new one.
    showComposer({ continues: true, held: true });
    await opened.load(runId);
  }
  if (session === opened) updateComposer();
}

function runStarted(run) {
  // Added at once, since a quick run that was loaded by its address would be past, and never be read out.
  if (session?.id === run.session_id || !location.hash) session?.add(run);
  location.hash = run.id;
}

function sessionDeleted(id) {
  if (session?.id === id) location.hash = "";
}

function showSignIn(problem = "") {
  session?.close();
  session = null;
  token.forget();
  clearSessions();
  byId("app").hidden = true;
  byId("sign-in").hidden = false;
  byId("sign-in-problem").textContent = problem;
  byId("token").focus();
  byId("token").select();
}

function showApp() {
  byId("token").value = "";
  byId("sign-in").hidden = true;
  byId("app").hidden = false;
  if (!location.hash) byId("message").focus();
  showAddress();
}

function refreshList() {
  // A failure is made good by the next refresh. Whatever the person asks for reports its own.
  if (session && !document.hidden) loadSessions().catch(() => {});
}

byId("sign-in-form").onsubmit = (submission) => {
  submission.preventDefault();
  token.set(byId("token").value.trim());
  loadSessions().then(showApp, (error) => showSignIn(error.message));
};
byId("sign-out").onclick = () => {
  storage.clear();
  location.replace(location.pathname);
};
byId("new-chat").onclick = () => {
  location.hash = "";
  showMenu(false);
  byId("message").focus();
};
byId("skip").onclick = () => byId("message").focus();
byId("menu").onclick = () => showMenu(byId("menu").ariaExpanded !== "true");
byId("sessions").onclick = ({ target }) => target.closest("a") && showMenu(false);
addEventListener("hashchange", () => session && showAddress());
addEventListener("token-refused", ({ detail }) => showSignIn(detail));
document.addEventListener("visibilitychange", refreshList);
setInterval(refreshList, LIST_REFRESH_MS);
setUpHistory({ onDeleted: sessionDeleted, onProblem: showProblem });
setUpComposer({ sessionId: () => session.id, onStarted: runStarted, onProblem: showProblem });

if (token.get()) {
  showApp();
  refreshList();
} else {
  showSignIn();
}
