// What was said and done in one run. The server decides what shows, and sends it as patches: see _display.py.

import { element, rendered, revealed } from "./dom.js";

const HUES = [260, 165, 320, 55, 215, 20];

export class Transcript {
  element = element("div.entries");
  #entries = new Map();
  #speakers;
  #showFile;

  /** `speakers` is shared by a session's runs, so that an agent keeps its colour. */
  constructor(speakers, showFile) {
    this.#speakers = speakers;
    this.#showFile = showFile;
  }

  apply(patch) {
    const entry = this.#entries.get(patch.id);
    if (patch.do === "grow") return grow(entry, patch);
    if (patch.do === "drop") {
      this.#entries.delete(patch.id);
      return entry?.remove();
    }
    const made = this.#entry(patch);
    made.ariaBusy = patch.finished ? null : "true";
    this.#entries.set(patch.id, made);
    if (entry?.querySelector(".reasoning[open]")) made.querySelector(".reasoning")?.setAttribute("open", "");
    if (entry) entry.replaceWith(made);
    else this.element.append(made);
  }

  get lastReply() {
    return [...this.element.querySelectorAll(".reply .blocks")].at(-1)?.textContent ?? "";
  }

  #entry(item) {
    if (item.kind === "reply") return this.#reply(item);
    if (item.kind === "user") return ownMessage(item.text, item.speaker);
    if (item.kind === "file") return this.#showFile(item.path, item.is_chart);
    return item.kind === "notice" ? element("p.note.quiet", {}, item.text) : step(item);
  }

  #reply({ speaker, text, reasoning }) {
    if (!this.#speakers.includes(speaker)) this.#speakers.push(speaker);
    const name = element("h2.speaker", {}, element("bdi", {}, speaker));
    name.style.setProperty("--hue", HUES[this.#speakers.indexOf(speaker) % HUES.length]);
    const thoughts = element("p.verbatim", { dir: "auto" }, reasoning);
    return element(
      "article.message.reply",
      {},
      name,
      element("details.reasoning", {}, element("summary", {}, "Reasoning"), thoughts),
      element("div.convo-md", { dir: "auto" }, element("div.blocks", {}, rendered(text)), element("div.tail")),
    );
  }
}

export function ownMessage(text, speaker = "You") {
  const bubble = element("p.verbatim", { dir: "auto" }, text);
  return element("article.message.own", {}, element("h2.unshown", {}, speaker), bubble);
}

function step({ kind, call, code = [], output, succeeded, finished }) {
  const outcome = succeeded === null ? ["Cut short", "plain"] : succeeded ? ["Output", "good"] : ["Error", "bad"];
  const [label, tone] = finished ? outcome : [kind === "code" ? "Running" : "Tool call", "busy"];
  const summary = element("summary", {}, element("span.status", { "data-tone": tone }, label));
  const called = call && element("pre.call", { tabindex: 0, dir: "ltr" }, revealed(call));
  const written = element("pre.output", { tabindex: 0, dir: "ltr" }, output);
  if (finished && !output) summary.append(element("span.quiet", {}, " none"));
  const panel = element("details.block", { open: "" }, summary, called, written);
  return element("div.step", {}, code.length > 0 && element("div.convo-md", {}, rendered(code)), panel);
}

function grow(entry, { reasoning, blocks, tail, output }) {
  if (reasoning) entry.querySelector(".reasoning p").append(reasoning);
  if (blocks) entry.querySelector(".blocks").append(...rendered(blocks));
  if (tail) entry.querySelector(".tail").replaceChildren(...rendered(tail));
  if (output) {
    const pane = entry.querySelector(".output");
    const follows = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 8;
    pane.append(output);
    if (follows) pane.scrollTop = pane.scrollHeight;
  }
}
