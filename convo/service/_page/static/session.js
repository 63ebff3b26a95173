// The conversation on screen: a session's runs in order, under a bar with their status and cost.

import { get, post, runPath } from "./api.js";
import { patiently } from "./connection.js";
import { byId, setText, showStatus } from "./dom.js";
import { Files } from "./files.js";
import { keepInView } from "./scrolling.js";
import { Turn } from "./turn.js";
import { statusOf, usageText } from "./words.js";

export class Session {
  id = null;
  #turns = [];
  #speakers = [];
  #following = Promise.resolve();
  #closing = new AbortController();
  #files = new Files(this.#closing.signal);
  #onChange;
  #onProblem;

  constructor({ onChange, onProblem }) {
    this.#onChange = onChange;
    this.#onProblem = (error) => this.#closing.signal.aborted || onProblem(error);
    byId("turns").replaceChildren();
    byId("cancel").onclick = () => this.#cancel().catch(this.#onProblem);
    this.#showSummary();
  }

  get isBusy() {
    return this.#turns.some((turn) => !turn.hasEnded);
  }

  /** Shows the session that this run belongs to. */
  async load(runId) {
    byId("welcome").hidden = true;
    try {
      const { session_id: sessionId } = await this.#get(runPath(runId));
      const runs = [];
      let before = null;
      do {
        const query = new URLSearchParams({ session_id: sessionId, ...(before && { before }) });
        const page = await this.#get(`runs?${query}`);
        runs.push(...page.runs);
        before = page.next;
      } while (before);
      for (const run of runs.reverse()) this.add(run);
      this.reveal(runId);
    } catch (error) {
      this.#onProblem(error);
      if (!this.#closing.signal.aborted) this.#showSummary();
    }
  }

  add(run) {
    if (this.reveal(run.id)) return;
    const turn = new Turn(run, {
      speakers: this.#speakers,
      files: this.#files,
      signal: this.#closing.signal,
      onChange: (hasNewStatus) => this.#changed(hasNewStatus),
    });
    this.id = run.session_id;
    this.#turns.push(turn);
    byId("turns").append(turn.element);
    // One at a time, as the service runs them. A browser allows only a few connections to a host.
    this.#following = this.#following.then(() => turn.follow()).catch(this.#onProblem);
    this.#changed(!turn.hasEnded);
  }

  /** Scrolls to a run. Returns whether this session has it. */
  reveal(runId) {
    const turn = this.#turns.find((each) => each.run.id === runId);
    if (turn) keepInView(turn === this.#turns.at(-1) ? null : turn.element);
    return Boolean(turn);
  }

  close() {
    this.#closing.abort();
  }

  #get(path) {
    return patiently(() => get(path, this.#closing.signal), this.#closing.signal);
  }

  get #current() {
    return (this.#turns.find((turn) => !turn.hasEnded) ?? this.#turns.at(-1))?.run;
  }

  #cancel() {
    return post(runPath(this.#current.id, "cancel"));
  }

  #changed(hasNewStatus) {
    this.#showSummary();
    this.#onChange(hasNewStatus);
  }

  #showSummary() {
    const run = this.#current;
    byId("welcome").hidden = Boolean(run);
    byId("summary").hidden = !run;
    document.title = run ? `${statusOf(run.status).label} · convo` : "convo";
    byId("cancel").hidden = !this.isBusy;
    if (!run) return;
    const total = (field) => this.#turns.reduce((sum, turn) => sum + turn.run.usage[field], 0);
    setText(byId("title"), this.#turns[0].run.task.slice(0, 300));
    setText(byId("usage"), usageText({ total_tokens: total("total_tokens"), cost: total("cost") }));
    showStatus(byId("status"), statusOf(run.status));
  }
}
