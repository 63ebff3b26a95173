// The form with which a person answers a run that waits, or that is in doubt about a step.

import { post, runPath } from "./api.js";
import { block, element } from "./dom.js";

// A reason is never sent by itself: one such as "yes" or "exit" would be taken as a command.
const refusal = (reason) => `I do not approve of running this. ${reason}`.trim();

export function questionForm(runId, question) {
  const { title, body, field, choices } = describe(question);
  const input = field && element("input", { "aria-label": field, placeholder: field, dir: "auto" });
  const problem = element("p.problem", { role: "alert" });

  async function answer(textFor) {
    form.focus(); // a disabled button would drop the focus
    fields.disabled = true;
    problem.textContent = "";
    try {
      await post(runPath(runId, "input"), { text: textFor(input?.value.trim()), step: question.step });
    } catch (error) {
      problem.textContent = error.message;
      fields.disabled = false;
    }
  }

  const buttons = choices.map(([label, textFor], index) =>
    element(index ? "button" : "button.primary", { onclick: () => answer(textFor) }, label),
  );
  // Enter in the field presses the button that follows it, which is never the one that approves.
  const usesField = buttons.at(-1);
  if (input) input.onkeydown = (key) => key.key === "Enter" && !key.isComposing && input.value && usesField.click();
  const controls = element("div.row", {}, buttons.slice(0, -1), input, usesField);
  const fields = element("fieldset", {}, element("h2", {}, title), body, controls, problem);
  const form = element("section.question", { tabindex: -1, "aria-label": title }, fields);
  return form;
}

function describe({ kind, agent, prompt, about }) {
  if (kind === "in_doubt") return inDoubt(about);
  // These are the runtime's own words around the exact code or call.
  const toRun = between(prompt, `${agent} is about to run:\n`, "\nReply to ");
  if (toRun !== null) return approval(`Let ${agent} run this?`, toRun, "");
  const toCall = between(prompt, `${agent} wants to call `, ". Type yes, or say why not");
  if (toCall !== null) return approval(`Let ${agent} call this tool?`, toCall, "yes");
  return openQuestion(agent, prompt);
}

function between(text, opening, closing) {
  const end = text.lastIndexOf(closing);
  return text.startsWith(opening) && end >= opening.length ? text.slice(opening.length, end) : null;
}

function approval(title, subject, consent) {
  // Several blocks keep their fences, since a fence cannot be told from a line of the code.
  const [, language, code] = /^```(\w*)\n((?:(?!\n```)[^])*)\n```$/.exec(subject) ?? ["", "", subject];
  return {
    title,
    body: [block(language, code)],
    field: "Why not? (optional)",
    choices: [
      ["Approve", () => consent],
      ["Refuse", refusal],
    ],
  };
}

function inDoubt(about) {
  const advice = "It may or may not have taken effect. Retry it only if doing it twice is harmless.";
  return {
    title: "The server stopped in the middle of this step",
    body: [element("p", {}, advice), block("", about)],
    choices: [
      ["Skip", () => "skip"],
      ["Retry", () => "retry"],
    ],
  };
}

function openQuestion(agent, prompt) {
  const isTurn = prompt.startsWith("Reply to ");
  const ends = isTurn && prompt.includes("press Enter to end the chat");
  return {
    title: agent ? `Your reply, as ${agent}` : "Your reply",
    body: isTurn ? [] : [element("p.verbatim", { dir: "auto" }, prompt)],
    field: "Reply",
    choices: [...(isTurn ? [[ends ? "Finish" : "Let it go on", () => ""]] : []), ["Send reply", (text) => text]],
  };
}
