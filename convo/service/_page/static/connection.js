// Keeps reading from the service through lost connections, restarts and rate limits, and says so meanwhile.

import { RequestError, getStream, runPath } from "./api.js";
import { byId, setText } from "./dom.js";
import { serverEvents } from "./sse.js";
import { hasEnded, reconnectingText } from "./words.js";

const FIRST_PAUSE_MS = 500;
const LONGEST_PAUSE_MS = 5_000;
// The service sends a comment more often than this, so a longer silence is a connection that died unnoticed.
const LONGEST_SILENCE_MS = 45_000;

const troubles = new Map();

/** The result of `attempt(connected)`, tried until it works. It may call `connected` to say that all is well so far. */
export async function patiently(attempt, signal) {
  let pause = FIRST_PAUSE_MS;
  const connected = () => {
    pause = FIRST_PAUSE_MS;
    report(attempt, null);
  };
  try {
    for (;;) {
      try {
        return await attempt(connected);
      } catch (error) {
        if (signal.aborted || !error.mayPass) throw error;
        report(attempt, reconnectingText(error.status));
        await sleep(Math.max(pause, error.retryAfter * 1000), signal);
        pause = Math.min(2 * pause, LONGEST_PAUSE_MS);
      }
    }
  } finally {
    report(attempt, null);
  }
}

/** Gives `onFrame` what there is to draw of a run, until it ends. After a lost connection it starts again. */
export function follow(runId, onFrame, signal) {
  return patiently(async (connected) => {
    for await (const frame of framesOf(runId, connected, signal)) {
      onFrame(frame);
      if (frame.status && hasEnded(frame.status.status)) return;
    }
    throw new RequestError(0);
  }, signal);
}

/** Ends quietly if the connection breaks. */
async function* framesOf(runId, connected, signal) {
  const silence = new AbortController();
  let timer;
  const heard = () => {
    clearTimeout(timer);
    timer = setTimeout(() => silence.abort(), LONGEST_SILENCE_MS);
  };
  try {
    heard();
    const response = await getStream(`page/${runPath(runId)}`, AbortSignal.any([signal, silence.signal]));
    connected();
    yield* serverEvents(response, heard);
  } catch (error) {
    signal.throwIfAborted();
    if (error instanceof RequestError) throw error;
  } finally {
    clearTimeout(timer);
  }
}

function report(reader, trouble) {
  if (trouble) troubles.set(reader, trouble);
  else troubles.delete(reader);
  setText(byId("offline"), [...troubles.values()].at(-1) ?? "");
}

function sleep(milliseconds, signal) {
  return new Promise((resolve) => {
    setTimeout(resolve, milliseconds);
    signal.addEventListener("abort", resolve, { once: true });
  });
}
