// How statuses, numbers and problems are put to a person.

const STATUSES = {
  queued: { label: "Queued", tone: "plain" },
  running: { label: "Running", tone: "busy" },
  waiting: { label: "Needs you", tone: "wait" },
  in_doubt: { label: "In doubt", tone: "wait" },
  finished: { label: "Finished", tone: "good", ended: true },
  failed: { label: "Failed", tone: "bad", ended: true },
  cancelled: { label: "Stopped", tone: "plain", ended: true },
};

const EARLY_STOPS = {
  budget: "The team stopped because its budget ran out.",
  human_exit: "You ended this chat.",
  max_auto_replies: "The team stopped at its limit of automatic replies.",
  max_round: "The team stopped at its limit of rounds.",
  max_turns: "The team stopped at its limit of turns.",
  no_speaker: "The team stopped because nobody could speak next.",
};

export const statusOf = (status) => STATUSES[status];
export const hasEnded = (status) => Boolean(STATUSES[status].ended);

export function endingText({ status, result, error }) {
  if (status === "failed") return `This run failed. ${error ?? ""}`;
  return status === "cancelled" ? "This run was stopped." : (EARLY_STOPS[result?.stop_reason] ?? "");
}

export function problemText(status, detail, retryAfter) {
  if (status === 0) return "The server cannot be reached. Check your connection, then try again.";
  if (status === 401) return "The server does not accept that token. Check it, or ask for a new one.";
  if (status === 413) return "That is too long for this server. Shorten it and send it again.";
  if (status === 429) {
    const when = retryAfter > 1 ? `in ${Math.ceil(retryAfter)} seconds` : "in a moment";
    return `This token has too many runs or requests just now. Try again ${when}.`;
  }
  return detail || `The server could not do that (HTTP ${status}). Try again.`;
}

export function reconnectingText(status) {
  if (status === 429) return "This token has made too many requests. The page will catch up in a moment.";
  return "The connection to the server was lost. Reconnecting…";
}

export function usageText({ total_tokens: tokens, cost }) {
  const dollars = cost > 0 && cost < 0.00005 ? "under $0.0001" : `$${cost.toFixed(cost < 1 ? 4 : 2)}`;
  return `${tokens.toLocaleString("en")} tokens · ${dollars}`;
}

export function stepText({ kind, agent, name }) {
  const what = { model: `asked ${name}`, code: `ran ${name} code`, tool: `called ${name}`, question: "asked you" };
  return `${agent ?? "The team"} ${what[kind] ?? `did ${name}`}`;
}

export function secondsText(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  return seconds < 120 ? `${seconds.toFixed(1)} s` : `${Math.round(seconds / 60)} min`;
}

export function sizeText(bytes) {
  if (bytes < 1000) return `${bytes} B`;
  return bytes < 999_500 ? `${Math.round(bytes / 1000)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
}

export function timeText(seconds) {
  const then = new Date(seconds * 1000);
  const today = then.toDateString() === new Date().toDateString();
  return then.toLocaleString([], today ? { timeStyle: "short" } : { dateStyle: "medium" });
}
