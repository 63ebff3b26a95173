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

export function icon(name) {
  const made = byId("menu").firstElementChild.cloneNode(true);
  made.firstElementChild.setAttribute("href", `#i-${name}`);
  return made;
}

export function iconButton(name, label, onclick) {
  return element("button.icon", { type: "button", "aria-label": label, title: label, onclick }, icon(name));
}

// The server's renderer makes no others. This is a second lock on the same door.
const TAGS = /^(?:a|blockquote|br|code|div|em|h[1-6]|hr|li|ol|p|pre|s|span|strong|table|tbody|td|th|thead|tr|ul)$/;
const ATTRIBUTES = ["class", "href", "rel", "start", "target"];

/** Elements for what the server has rendered. Each node is text, or `[tag, attributes, children]`. */
export function rendered(nodes, isCode = false) {
  return nodes.flatMap((node) => {
    if (typeof node === "string") return isCode ? revealed(node) : node;
    const [tag, attributes, children] = node;
    const allowed = Object.fromEntries(ATTRIBUTES.map((name) => [name, attributes[name]]));
    const made = element(TAGS.test(tag) ? tag : "span", allowed, rendered(children, isCode || tag === "pre"));
    return tag === "pre" ? withCopyButton(made) : made;
  });
}

function withCopyButton(pre) {
  pre.dir = "ltr";
  if (!navigator.clipboard) return pre; // there is none over plain HTTP, except on loopback
  const button = iconButton("copy", "Copy code", async () => {
    await navigator.clipboard.writeText(pre.textContent);
    button.replaceChildren(icon("done"));
    setTimeout(() => button.replaceChildren(icon("copy")), 1500);
  });
  return element("div.code", {}, pre, button);
}

export function showStatus(target, { label, tone }) {
  setText(target, label);
  target.dataset.tone = tone;
}
