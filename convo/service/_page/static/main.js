// Joins the parts: signing in, and showing the run that the address names.

import { token } from "./api.js";
import { setUpComposer, showComposer } from "./composer.js";
import { byId } from "./dom.js";
import { clearRuns, loadNewest, loadOlder, markCurrentRun, showRun } from "./history.js";
import { Session } from "./session.js";
import { storage } from "./storage.js";

const LIST_REFRESH_MS = 10_000;

let session = null;

function showProblem(error) {
  byId("problem").textContent = error?.message ?? "";
}

function showMenu(isOpen) {
  byId("menu").ariaExpanded = isOpen;
}

function updateComposer() {
  showComposer({ continues: session.id !== null, held: session.isBusy });
}

function runChanged(run) {
  showRun(run);
  updateComposer();
  if (!session.isBusy && document.activeElement === document.body) byId("scroll").focus();
}

async function showAddress() {
  const runId = location.hash.slice(1);
  markCurrentRun();
  showMenu(false);
  if (session?.reveal(runId)) return;
  session?.close();
  showProblem(null);
  const opened = (session = new Session({ onChange: runChanged, onProblem: showProblem }));
  if (runId) {
    // Until the session is known, a message would start a new one.
    showComposer({ continues: true, held: true });
    await opened.load(runId);
  }
  if (session === opened) updateComposer();
}

function runStarted(run) {
  if (session?.id === run.session_id) session.add(run);
  location.hash = run.id;
}

function showSignIn(problem = "") {
  session?.close();
  session = null;
  token.forget();
  clearRuns();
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
  if (session && !document.hidden) loadNewest().catch(() => {});
}

byId("sign-in-form").onsubmit = (submission) => {
  submission.preventDefault();
  token.set(byId("token").value.trim());
  loadNewest().then(showApp, (error) => showSignIn(error.message));
};
byId("sign-out").onclick = () => {
  storage.clear();
  location.replace(location.pathname);
};
byId("new-task").onclick = () => {
  location.hash = "";
  showMenu(false);
  byId("message").focus();
};
byId("skip").onclick = () => byId("message").focus();
byId("menu").onclick = () => showMenu(byId("menu").ariaExpanded !== "true");
byId("runs").onclick = () => showMenu(false);
byId("older").onclick = () => loadOlder().catch(showProblem);
addEventListener("hashchange", () => session && showAddress());
addEventListener("token-refused", ({ detail }) => showSignIn(detail));
document.addEventListener("visibilitychange", refreshList);
setInterval(refreshList, LIST_REFRESH_MS);
setUpComposer({ sessionId: () => session.id, onStarted: runStarted, onProblem: showProblem });

if (token.get()) {
  showApp();
  refreshList();
} else {
  showSignIn();
}
