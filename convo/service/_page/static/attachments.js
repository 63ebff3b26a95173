// The files that go with the next message: chosen, dropped or pasted. They are uploaded when it is sent.

import { put, sessionPath } from "./api.js";
import { byId, element, icon, iconButton, revealed } from "./dom.js";
import { sizeText } from "./words.js";

const chosen = new Set();

export function setUpAttachments() {
  const chooser = byId("chooser");
  byId("attach").onclick = () => chooser.click();
  chooser.onchange = () => {
    add(chooser.files);
    chooser.value = "";
  };
  onFiles("dragover", () => (byId("drop").hidden = false));
  onFiles("drop", ({ dataTransfer }) => add(dataTransfer.files));
  for (const type of ["drop", "dragleave"]) {
    addEventListener(type, (event) => event.relatedTarget || (byId("drop").hidden = true));
  }
  addEventListener("paste", (paste) => {
    // Cells that are copied from a spreadsheet also come as a picture, and the text is what is meant.
    const { files, types } = paste.clipboardData;
    if (byId("app").hidden || !files.length || (types.includes("text/plain") && types.includes("text/html"))) return;
    paste.preventDefault();
    add(files);
  });
}

export const attachments = () => [...chosen];

/** Gives the path that each file got. One that is already there, from a send that failed, is not sent again. */
export async function upload(sending, sessionId) {
  for (const each of sending.filter((other) => other.sessionId !== sessionId)) {
    each.note.textContent = "Uploading…";
    try {
      each.path = (await put(sessionPath(sessionId, "files", each.file.name), each.file)).path;
      each.sessionId = sessionId;
    } catch (error) {
      const reason = error.status === 413 ? "It is too large for this server." : error.message;
      throw new Error(`${each.file.name} was not uploaded. ${reason}`);
    } finally {
      each.note.textContent = sizeText(each.file.size);
    }
  }
  return sending.map((each) => each.path);
}

export function forget(attachment) {
  chosen.delete(attachment);
  attachment.chip.remove();
}

function onFiles(type, handle) {
  addEventListener(type, (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault(); // or the browser would leave the page to show the file
    if (!byId("app").hidden) handle(event);
  });
}

function add(files) {
  for (const file of files) {
    const attachment = { file, note: element("span.quiet", {}, sizeText(file.size)) };
    const button = iconButton("close", `Remove ${file.name}`, () => {
      forget(attachment);
      byId("message").focus();
    });
    const name = element("span.name", {}, revealed(file.name));
    attachment.chip = element("li.chip", {}, icon("file"), name, attachment.note, button);
    chosen.add(attachment);
    byId("attachments").append(attachment.chip);
  }
  byId("message").focus();
}
