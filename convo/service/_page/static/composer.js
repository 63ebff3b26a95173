// The message box. What is typed there outlives a reload, a refusal and a lost connection.

import { post } from "./api.js";
import { attachments, forget, setUpAttachments, upload } from "./attachments.js";
import { byId } from "./dom.js";
import { storage } from "./storage.js";

const DRAFT = "draft";
const APPROVE = "approve";
const UNCONFIRMED = "unconfirmed";
const TASK_FOR_FILES = "Describe what is attached.";

const [form, message, approve, button] = ["composer", "message", "approve-code", "send"].map(byId);
let isSending = false;
let isHeld = false;
let newSessionId = null; // made here for a first message with files, since those are uploaded before it

export function setUpComposer({ sessionId, onStarted, onProblem }) {
  setUpAttachments();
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
    if (isSending || isHeld || !(message.value.trim() || attachments().length)) return;
    isSending = button.disabled = true;
    onProblem(null);
    try {
      onStarted(await start(sessionId()));
    } catch (error) {
      onProblem(error);
    }
    isSending = false;
    button.disabled = isHeld;
  };
}

export function showComposer({ continues, held }) {
  isHeld = held;
  button.disabled = held || isSending;
  message.placeholder = continues ? "Ask a further question" : "Ask anything";
}

async function start(openSessionId) {
  const [typed, sending] = [message.value, attachments()];
  const sessionId = openSessionId ?? (sending.length ? (newSessionId ??= `session_${randomId()}`) : null);
  const request = { message: typed.trim() ? typed : TASK_FOR_FILES, session_id: sessionId, approve: approve.checked };
  request.files = await upload(sending, sessionId);
  const run = await post("runs", request, { "Idempotency-Key": keyFor(JSON.stringify(request)) });
  storage.remove(UNCONFIRMED);
  newSessionId = null;
  sending.forEach(forget);
  if (message.value === typed) remember(DRAFT, (message.value = ""));
  return run;
}

/** The same request gets the same key until it is confirmed, so sending it again cannot start a second run. */
function keyFor(request) {
  const earlier = JSON.parse(storage.get(UNCONFIRMED));
  const key = earlier?.request === request ? earlier.key : randomId();
  remember(UNCONFIRMED, JSON.stringify({ request, key }));
  return key;
}

function randomId() {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}

function remember(name, value) {
  try {
    storage.set(name, value);
  } catch {
    storage.remove(name); // too large to keep, which must not stop it being sent
  }
}
