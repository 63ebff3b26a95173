// A run's steps with their time and cost, and what each model was sent. They are fetched only when opened.

import { get, runPath } from "./api.js";
import { block, element, setText } from "./dom.js";
import { secondsText, stepText, usageText } from "./words.js";

export class Steps {
  #usage = element("span");
  #list = element("ol");
  #problem = element("p.problem", { role: "alert" });
  #rows = new Map();
  #runId;
  #signal;

  constructor(runId, signal) {
    this.#runId = runId;
    this.#signal = signal;
    const summary = element("summary", {}, "Steps", this.#usage);
    this.element = element("details.steps", { ontoggle: () => this.#refresh() }, summary, this.#list, this.#problem);
  }

  update(usage) {
    setText(this.#usage, usage.total_tokens ? ` · ${usageText(usage)}` : "");
    this.#refresh();
  }

  async #refresh() {
    if (!this.element.open) return;
    const { steps } = (await this.#get("steps")) ?? {};
    steps?.forEach((step) => this.#show(step));
    this.#list.dataset.empty = steps ? "No steps are on record." : "";
  }

  #show(step) {
    if (!this.#rows.has(step.step)) {
      const figures = element("span.figures");
      const line = [element("span.what", {}, stepText(step)), figures];
      this.#rows.set(step.step, figures);
      this.#list.append(element("li", {}, step.kind === "model" ? this.#withPrompt(step, line) : element("p", {}, line)));
    }
    const time = step.state === "finished" ? secondsText(step.seconds) : step.state === "failed" ? "failed" : "unfinished";
    setText(this.#rows.get(step.step), [step.usage && usageText(step.usage), time].filter(Boolean).join(" · "));
  }

  #withPrompt(step, line) {
    const body = element("div.prompt");
    const ontoggle = async () => {
      const detail = details.open && !body.firstChild && (await this.#get("steps", step.step));
      if (!detail) return;
      const why = detail.withheld ? "is not shown, as a guardrail or a hook checks this agent" : "was not stored";
      const messages = detail.prompt?.map(({ role, name, content }) => block(name ? `${role} (${name})` : role, content));
      body.replaceChildren(...(messages ?? [element("p.quiet", {}, `This prompt ${why}.`)]));
      details.scrollIntoView({ block: "nearest" });
    };
    const details = element("details", { ontoggle }, element("summary", {}, line), body);
    return details;
  }

  async #get(...path) {
    this.#problem.textContent = "";
    try {
      return await get(runPath(this.#runId, ...path), this.#signal);
    } catch (error) {
      this.#problem.textContent = error.message;
      return null;
    }
  }
}
