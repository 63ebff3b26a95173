// The files that a run wrote: pictures in place, and a download button for each.

import { get, getBlob, runPath } from "./api.js";
import { patiently } from "./connection.js";
import { element, revealed } from "./dom.js";
import { sizeText } from "./words.js";

const IMAGE_TYPES = new Map([
  ["gif", "image/gif"],
  ["jpeg", "image/jpeg"],
  ["jpg", "image/jpeg"],
  ["png", "image/png"],
  ["svg", "image/svg+xml"],
  ["webp", "image/webp"],
]);
// The executor's copy of a block, which the transcript shows already.
const SCRIPT = /^tmp_code_[0-9a-f]{32}\b/;
const MOST_PICTURES = 20;
const LARGEST_PICTURE = 10_000_000;

const imageType = (file) => IMAGE_TYPES.get(file.path.split(".").at(-1).toLowerCase());

export class Files {
  #loosePictures = element("div.files");
  #buttons = element("div.row.downloads", { role: "group", "aria-label": "Files" });
  #problem = element("p.problem", { role: "alert" });
  elements = [this.#loosePictures, this.#buttons, this.#problem];
  #pictures = new Map();
  #listed = "[]";
  #queue = Promise.resolve();
  #isQueued = false;
  #runId;
  #transcript;
  #signal;

  constructor(runId, transcript, signal) {
    this.#runId = runId;
    this.#transcript = transcript;
    this.#signal = signal;
  }

  /** However many calls come during one look at the folder, they lead to just one more. */
  refresh() {
    if (this.#isQueued) return;
    this.#isQueued = true;
    this.#queue = this.#queue.then(() => this.#load()).catch((error) => this.#report(error));
  }

  async #load() {
    this.#isQueued = false;
    const listing = await patiently(() => get(runPath(this.#runId, "files"), this.#signal), this.#signal);
    const files = listing.files.filter((file) => file.changed && !SCRIPT.test(file.path));
    if (JSON.stringify(files) !== this.#listed) {
      this.#listed = JSON.stringify(files);
      this.#buttons.replaceChildren(...files.map((file) => this.#button(file)));
      if (listing.truncated) this.#buttons.append(element("span.quiet", {}, "There are too many files to list all."));
    }
    const shown = files.filter((file) => imageType(file) && file.size <= LARGEST_PICTURE).slice(0, MOST_PICTURES);
    for (const [path, { image }] of this.#pictures) if (!shown.some((file) => file.path === path)) image.remove();
    for (const file of shown) {
      const image = await this.#picture(file);
      const place = this.#transcript.stepNaming(file.path) ?? this.#loosePictures;
      if (image.parentNode !== place) place.append(image);
    }
  }

  async #picture(file) {
    const known = this.#pictures.get(file.path);
    if (known?.modified === file.modified) return known.image;
    const content = await patiently(() => this.#content(file), this.#signal);
    const image = known?.image ?? element("img.picture", { alt: file.path });
    // Opened in a tab of its own, an SVG at a blob: address would have this page's origin. At a data: one it has none.
    image.src = await dataUrl(new Blob([content], { type: imageType(file) }));
    this.#pictures.set(file.path, { image, modified: file.modified });
    return image;
  }

  #button(file) {
    const onclick = () => this.#download(file).catch((error) => this.#report(error));
    const size = element("span.quiet", {}, ` ${sizeText(file.size)}`);
    return element("button", { onclick, "aria-label": `Download ${file.path}` }, "↓ ", revealed(file.path), size);
  }

  async #download(file) {
    this.#problem.textContent = "";
    const href = URL.createObjectURL(new Blob([await this.#content(file)], { type: "application/octet-stream" }));
    element("a", { href, download: file.path.split("/").at(-1) }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }

  #content(file) {
    return getBlob(runPath(this.#runId, "files", ...file.path.split("/")), this.#signal);
  }

  #report(error) {
    if (!this.#signal.aborted) this.#problem.textContent = error.message;
  }
}

function dataUrl(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blob);
  });
}
