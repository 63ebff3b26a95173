// One run in a conversation: its transcript, its files, the question it waits on, and how it ended.

import { follow } from "./connection.js";
import { element } from "./dom.js";
import { Files } from "./files.js";
import { questionForm } from "./question.js";
import { Transcript } from "./transcript.js";
import { endingText, hasEnded } from "./words.js";

export class Turn {
  #transcript;
  #files;
  #ending = element("div");
  #signal;
  #onChange;

  constructor(run, speakers, signal, onChange) {
    this.run = run;
    this.#signal = signal;
    this.#onChange = onChange;
    this.#transcript = new Transcript(run.task, speakers);
    this.#files = new Files(run.id, this.#transcript, signal);
    this.element = element("section.turn", {}, this.#transcript.element, this.#files.elements, this.#ending);
  }

  get hasEnded() {
    return hasEnded(this.run.status);
  }

  follow() {
    return follow(this.run.id, (event) => this.#apply(event), this.#signal);
  }

  #apply(event) {
    this.#transcript.apply(event);
    if (event.type === "status" && hasEnded(event.status)) this.#end(event);
    else if (this.hasEnded) return; // the rest tells of the present, and this run is past
    else if (event.type === "status") this.#update(event, event.question && questionForm(this.run.id, event.question));
    else if (event.type === "step_finished") this.#files.refresh();
    else if (event.type === "usage") this.#onChange(Object.assign(this.run, { usage: event }));
  }

  #end(event) {
    const text = endingText(event);
    this.#update(event, text && element(event.status === "failed" ? "p.problem" : "p.note.quiet", {}, text));
    this.#files.refresh();
  }

  #update({ status }, ending) {
    this.#ending.replaceChildren(...(ending ? [ending] : []));
    this.#onChange(Object.assign(this.run, { status }));
    // The form takes the focus rather than its button, so that a stray key press approves nothing.
    if (!document.activeElement.value) this.#ending.querySelector(".question")?.focus({ preventScroll: true });
  }
}
