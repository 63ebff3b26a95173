// Builds elements. A string that is given as a child always becomes a text node.

export const byId = (id) => document.getElementById(id);

/** `element("p.quiet", { title: "Tip" }, "text", child)`. A function as `onclick` or the like is a listener. */
export function element(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const made = document.createElement(tag);
  if (classes.length) made.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") made[name] = value;
    else if (value != null) made.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child) made.append(child);
  return made;
}

/** Leaves text that is already right alone, so that a screen reader does not announce it again. */
export function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

// Controls and direction marks, with which code can be made to read as something that it is not.
const UNSEEN = /((?![\t\n]|\r\n)[\p{Cc}\p{Bidi_Control}\u200b\u2028\u2029\ufeff])/u;

/** Text for a person to judge, with each character that hides or reorders text spelled out. */
export function revealed(text) {
  const spell = (character) => `U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
  return text.split(UNSEEN).map((piece, index) => (index % 2 ? element("span.unseen", {}, spell(piece)) : piece));
}

/** Code or output under a caption. It takes focus so that it can be scrolled from the keyboard. */
export function block(caption, text, tone) {
  return element(
    "figure.block",
    { "data-tone": tone },
    caption && element("figcaption", {}, caption),
    element("pre", { tabindex: 0, dir: "ltr" }, revealed(text)),
  );
}

export function showStatus(target, { label, tone }) {
  setText(target, label);
  target.dataset.tone = tone;
}
