// Requests to the service. The token is kept for this tab, and leaves it only in the Authorization header.

import { storage } from "./storage.js";
import { problemText } from "./words.js";

const TOKEN = "token";

export const token = {
  get: () => storage.get(TOKEN),
  set: (value) => storage.set(TOKEN, value),
  forget: () => storage.remove(TOKEN),
};

/** Its message is fit to show. A status of 0 means that no answer came. */
export class RequestError extends Error {
  constructor(status, detail = "", retryAfter = 0) {
    super(problemText(status, detail, retryAfter));
    this.status = status;
    this.retryAfter = retryAfter;
  }

  get mayPass() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

const pathOf = (...parts) => parts.map(encodeURIComponent).join("/");
export const runPath = (...parts) => pathOf("runs", ...parts);
export const sessionPath = (...parts) => pathOf("sessions", ...parts);

export const get = (path, signal) => send(path, { signal }, (response) => response.json());
export const getBlob = (path, signal) => send(path, { signal }, (response) => response.blob());
export const getStream = (path, signal) => send(path, { signal }, (response) => response);
export const put = (path, body) => send(path, { method: "PUT", body }, (response) => response.json());
export const remove = (path) => send(path, { method: "DELETE" }, () => null);

export function post(path, body = {}, headers = {}) {
  const options = { method: "POST", body: JSON.stringify(body) };
  options.headers = { ...headers, "Content-Type": "application/json" };
  return send(path, options, (response) => response.json());
}

async function send(path, options, read) {
  // fetch would refuse to send any other token, in a way that looks like a lost connection.
  if (!/^[ -~]+$/.test(token.get() ?? "")) throw refusedToken();
  const headers = { ...options.headers, Authorization: `Bearer ${token.get()}` };
  let response;
  try {
    response = await fetch(path, { ...options, headers, cache: "no-store" });
    if (response.ok) return await read(response);
  } catch {
    options.signal?.throwIfAborted();
    throw new RequestError(0);
  }
  if (response.status === 401) throw refusedToken();
  const body = await response.json().catch(() => null); // a proxy's error may not be JSON
  throw new RequestError(response.status, body?.error?.message, Number(response.headers.get("Retry-After")) || 0);
}

function refusedToken() {
  const error = new RequestError(401);
  dispatchEvent(new CustomEvent("token-refused", { detail: error.message }));
  return error;
}
