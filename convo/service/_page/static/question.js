// The form with which a person answers a run that waits, or that is in doubt about a step.

import { post, runPath } from "./api.js";
import { block, element, rendered, revealed } from "./dom.js";

// A reason is never sent by itself: one such as "yes" or "exit" would be taken as a command.
const refusal = (reason) => `I do not approve of running this. ${reason}`.trim();

/** `code` is what the question asks to run and no reply has shown, as the server rendered it. */
export function questionForm(runId, question, code) {
  const { title, body, field, choices } = describe(question, code);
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

function describe(question, code) {
  if (question.kind === "in_doubt") return inDoubt(question.about);
  return question.is_approval ? approval(question, code) : openQuestion(question);
}

function approval({ tool_calls: calls, approving_text: consent }, code) {
  const asText = (given) => (typeof given === "string" ? given : JSON.stringify(given));
  const shownCalls = calls.map((call) => block("", `${call.name}(${asText(call.arguments)})`));
  return {
    title: calls.length ? `Call ${calls.length > 1 ? "these tools" : "this tool"}?` : "Run this code?",
    body: [code.length > 0 && element("div.convo-md", {}, rendered(code)), ...shownCalls],
    field: "Why not?",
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

function openQuestion({ agent, prompt }) {
  return {
    title: agent ? `Your reply, as ${agent}` : "Your reply",
    body: [element("p.verbatim.quiet", { dir: "auto" }, revealed(prompt.trim()))],
    field: "Reply",
    choices: [
      ["Just press Enter", () => ""],
      ["Send reply", (text) => text],
    ],
  };
}
