// What was said and done in one run, built up from its events.

import { block, element } from "./dom.js";
import { markdown } from "./markdown.js";

const HUES = [260, 165, 320, 55, 215, 20];
const CODE_REPORT = /^exitcode: -?\d+ \(.*\)\nCode output:/;

export class Transcript {
  element = element("div.entries");
  #speakers;
  #drafts = new Map();
  #steps = new Map();
  #unreported = []; // the output of steps since the last message
  #pastTask = false;

  /** `speakers` is shared by a session's runs, so that an agent keeps its colour. */
  constructor(task, speakers) {
    this.#speakers = speakers;
    this.element.append(this.#entry("You", element("p.verbatim", { dir: "auto" }, task)));
    this.element.firstChild.classList.add("own");
  }

  apply(event) {
    if (event.type === "delta") this.#extendDraft(event);
    else if (event.type === "reset") this.#dropDrafts();
    else if (event.type === "message") this.#addMessage(event);
    else if (event.type === "step_started") this.#startStep(event);
    else if (event.type === "step_finished") this.#finishStep(event);
    else if (event.type === "status" && !["queued", "running"].includes(event.status)) this.#halt();
  }

  /** The element of the last step that names this file. */
  stepNaming(path) {
    const name = path.split("/").at(-1);
    return [...this.#steps.values()].findLast((step) => step.text.includes(name))?.entry;
  }

  #entry(speaker, ...body) {
    if (!this.#speakers.includes(speaker)) this.#speakers.push(speaker);
    const name = element("h2.speaker", {}, element("bdi", {}, speaker));
    name.style.setProperty("--hue", HUES.at((this.#speakers.indexOf(speaker) - 1) % HUES.length));
    return element("article.message", {}, name, ...body);
  }

  #extendDraft({ speaker, text }) {
    if (!this.#drafts.has(speaker)) {
      const draft = this.#entry(speaker, element("p.verbatim", { dir: "auto" }, new Text()));
      draft.ariaBusy = "true";
      this.#drafts.set(speaker, draft);
      this.element.append(draft);
    }
    this.#drafts.get(speaker).lastChild.firstChild.appendData(text);
  }

  #dropDrafts() {
    for (const draft of this.#drafts.values()) draft.remove();
    this.#drafts.clear();
  }

  #addMessage({ speaker, content, tool_calls: calls }) {
    this.#dropDrafts();
    const isTask = !this.#pastTask;
    const outputs = this.#unreported.splice(0);
    this.#pastTask = true;
    if (isTask || (!calls.length && onlyRepeats(content, outputs))) return;
    // A program's output is not Markdown.
    const text = outputs.length || CODE_REPORT.test(content) ? block("", content) : content && markdown(content);
    const requests = calls.map((call) => block(`Calls ${call.name}`, call.arguments));
    this.element.append(this.#entry(speaker, text, requests));
  }

  #startStep({ step, kind, agent, name, input }) {
    const subject = kind === "code" ? `${name} code` : name;
    const state = element("div", {}, element("p.status", { "data-tone": "busy" }, `Running ${subject}`));
    const entry = this.#entry(agent ?? "Team", state);
    this.#steps.get(step)?.entry.remove(); // it is being tried again
    this.#steps.set(step, { entry, state, subject, text: input });
    this.element.append(entry);
  }

  #finishStep({ step, succeeded, output }) {
    const started = this.#steps.get(step);
    if (!started) return;
    const caption = succeeded ? `Output of ${started.subject}` : `Error from ${started.subject}`;
    const shown = output.replace(/^\n+/, "") || "(no output)";
    started.state.replaceChildren(block(caption, shown, succeeded ? null : "bad"));
    started.text += output;
    this.#unreported.push(output);
  }

  #halt() {
    this.#dropDrafts();
    for (const { state, subject } of this.#steps.values()) {
      state.querySelector(".status")?.replaceWith(element("p.note.quiet", {}, `Cut short while running ${subject}.`));
    }
  }
}

/** Whether a message has nothing to add to the output that is already shown. */
function onlyRepeats(content, outputs) {
  const rest = outputs.reduce((left, output) => left.replace(output.trim(), ""), content.replace(CODE_REPORT, ""));
  return !rest.trim();
}
