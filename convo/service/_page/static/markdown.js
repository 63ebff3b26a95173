// The part of Markdown that is safe and useful in a reply: fences, headings, lists, tables, code and bold.
// HTML, links and images stay as written, since a model could use them to send the chat to another host.

import { block, element } from "./dom.js";

const FENCE = /^ {0,8}(`{3,}|~{3,})([^`~]*)$/;
const HEADING = /^#{1,6} +/;
const BULLET = /^[-*+] +/;
const NUMBER = /^\d{1,9}[.)] +/;
const TABLE_RULE = /^\|[ :|]*-[ :|-]*$/;
const INLINE = /(`[^`\n]+`|(?<![\w*)])\*\*[^\s*][^*\n]*\*\*)/;

export function markdown(text) {
  const lines = new Lines(text);
  const blocks = [];
  while (lines.next !== undefined) {
    if (lines.next.trim()) blocks.push((readerFor(lines) ?? paragraph)(lines));
    else lines.take();
  }
  return element("div.prose", {}, blocks);
}

class Lines {
  #lines;
  #at = 0;

  constructor(text) {
    this.#lines = text.split(/\r?\n/);
  }

  get next() {
    return this.#lines[this.#at];
  }

  get afterNext() {
    return this.#lines[this.#at + 1] ?? "";
  }

  take() {
    return this.#lines[this.#at++];
  }

  takeWhile(test) {
    const taken = [];
    while (this.next !== undefined && test(this.next)) taken.push(this.take());
    return taken;
  }
}

function readerFor(lines) {
  if (FENCE.test(lines.next)) return fence;
  if (HEADING.test(lines.next)) return heading;
  if (BULLET.test(lines.next) || NUMBER.test(lines.next)) return list;
  if (lines.next.startsWith("|") && TABLE_RULE.test(lines.afterNext)) return table;
  return null;
}

function paragraph(lines) {
  const text = lines.takeWhile((line) => line.trim() && !readerFor(lines)).join("\n");
  return element("p", { dir: "auto" }, inline(text));
}

function heading(lines) {
  return element("h3", { dir: "auto" }, inline(lines.take().replace(HEADING, "")));
}

function fence(lines) {
  const [, mark, language] = FENCE.exec(lines.take());
  const closes = (line) => line.trim().startsWith(mark) && /^[`~]+$/.test(line.trim());
  const code = lines.takeWhile((line) => !closes(line));
  lines.take();
  return block(language.trim(), code.join("\n"));
}

function list(lines) {
  const marker = BULLET.test(lines.next) ? BULLET : NUMBER;
  const made = element(marker === BULLET ? "ul" : "ol", { dir: "auto" });
  while (marker.test(lines.next ?? "")) {
    const first = lines.take();
    const rest = lines.takeWhile((line) => /^ +\S/.test(line) && !FENCE.test(line));
    const value = marker === NUMBER ? parseInt(first, 10) : null;
    made.append(element("li", { value }, inline([first.replace(marker, ""), ...rest].join("\n"))));
  }
  return made;
}

function table(lines) {
  const [head, , ...body] = lines.takeWhile((line) => line.startsWith("|"));
  const cells = (line) => line.trim().replace(/^\||(?<!\\)\|$/g, "").split(/(?<!\\)\|/);
  const cell = (tag, text) => element(tag, {}, inline(text.trim().replaceAll("\\|", "|")));
  const row = (tag, line) => element("tr", {}, cells(line).map((text) => cell(tag, text)));
  return element("div.table", {}, element("table", {}, row("th", head), body.map((line) => row("td", line))));
}

function inline(text) {
  return text.split(INLINE).map((piece, index) => {
    if (index % 2 === 0) return piece;
    if (piece.startsWith("`")) return element("code", {}, piece.slice(1, -1));
    return element("strong", {}, inline(piece.slice(2, -2)));
  });
}
