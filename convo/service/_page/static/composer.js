// The message box. What is typed there outlives a reload, a refusal and a lost connection.

import { post } from "./api.js";
import { byId } from "./dom.js";
import { storage } from "./storage.js";

const DRAFT = "draft";
const APPROVE = "approve";
const UNCONFIRMED = "unconfirmed";

const [form, message, approve, button] = ["composer", "message", "approve-code", "send"].map(byId);
let isSending = false;
let isHeld = false;

export function setUpComposer({ sessionId, onStarted, onProblem }) {
  message.value = storage.get(DRAFT) ?? "";
  approve.checked = storage.get(APPROVE) !== "false";
  message.oninput = () => remember(DRAFT, message.value);
  approve.onchange = () => remember(APPROVE, approve.checked);
  message.onkeydown = (key) => {
    // A phone's keyboard has no Shift+Enter, so there Enter adds a line.
    if (key.key !== "Enter" || key.shiftKey || key.isComposing || matchMedia("(pointer: coarse)").matches) return;
    key.preventDefault();
    form.requestSubmit();
  };
  form.onsubmit = async (submission) => {
    submission.preventDefault();
    if (isSending || isHeld || !message.value.trim()) return;
    isSending = true;
    onProblem(null);
    try {
      onStarted(await start(sessionId()));
    } catch (error) {
      onProblem(error);
    }
    isSending = false;
  };
}

export function showComposer({ continues, held }) {
  isHeld = button.disabled = held;
  button.textContent = continues ? "Send" : "Start";
  message.placeholder = continues ? "Ask a further question" : "Describe a task";
}

async function start(sessionId) {
  const request = { message: message.value, session_id: sessionId, approve: approve.checked };
  const run = await post("runs", request, { "Idempotency-Key": keyFor(JSON.stringify(request)) });
  storage.remove(UNCONFIRMED);
  if (message.value === request.message) remember(DRAFT, (message.value = ""));
  return run;
}

/** The same request gets the same key until it is confirmed, so sending it again cannot start a second run. */
function keyFor(request) {
  const earlier = JSON.parse(storage.get(UNCONFIRMED));
  const key = earlier?.request === request ? earlier.key : crypto.getRandomValues(new Uint32Array(4)).join("-");
  remember(UNCONFIRMED, JSON.stringify({ request, key }));
  return key;
}

function remember(name, value) {
  try {
    storage.set(name, value);
  } catch {
    storage.remove(name); // too large to keep, which must not stop it being sent
  }
}
