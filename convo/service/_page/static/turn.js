// One run in a conversation: its task, its transcript, the question it waits on, how it ended, and its steps.

import { follow } from "./connection.js";
import { byId, element } from "./dom.js";
import { questionForm } from "./question.js";
import { Steps } from "./steps.js";
import { Transcript, ownMessage } from "./transcript.js";
import { endingText, hasEnded } from "./words.js";

export class Turn {
  #transcript;
  #steps;
  #ending = element("div.ending");
  #shownStatus;
  #signal;
  #onChange;

  constructor(run, { speakers, files, signal, onChange }) {
    this.run = run;
    this.#signal = signal;
    this.#onChange = onChange;
    this.#transcript = new Transcript(speakers, (path, isChart) => files.show(run.id, path, isChart));
    this.#steps = new Steps(run.id, signal);
    this.#steps.update(run.usage);
    const task = ownMessage(run.task);
    if (run.files.length) task.append(element("div.chips", {}, run.files.map((path) => files.show(run.id, path))));
    const parts = [task, this.#transcript.element, this.#ending, this.#steps.element];
    this.element = element("section.turn", { "data-status": run.status }, parts);
  }

  get hasEnded() {
    return hasEnded(this.run.status);
  }

  follow() {
    return follow(this.run.id, (frame) => this.#apply(frame), this.#signal);
  }

  #apply({ patches, status, usage }) {
    for (const patch of patches) this.#transcript.apply(patch);
    // What comes before the end of a run that is past says nothing about the present.
    if (this.hasEnded && !(status && hasEnded(status.status))) return;
    if (usage) this.run.usage = usage;
    if (status) this.#showStatus(status);
    if (usage || status) {
      this.#steps.update(this.run.usage);
      this.#onChange(Boolean(status));
    }
  }

  #showStatus(event) {
    const { status, question, code } = event;
    const form = this.#ending.querySelector(".question fieldset:enabled");
    // After a reconnection the same question comes again, and a half-typed answer must stay.
    if (form && this.#shownStatus === `${status} ${question?.step}`) return;
    this.#shownStatus = `${status} ${question?.step}`;
    if (status === "finished" && !this.hasEnded) byId("announcer").textContent = this.#transcript.lastReply;
    this.element.dataset.status = this.run.status = status;
    const text = endingText(event);
    const note = text && element(status === "failed" ? "p.problem" : "p.note.quiet", {}, text);
    this.#ending.replaceChildren(question ? questionForm(this.run.id, question, code) : note);
    // The form takes the focus rather than its button, so that a stray key press approves nothing.
    if (!document.activeElement.value) this.#ending.querySelector(".question")?.focus({ preventScroll: true });
  }
}
