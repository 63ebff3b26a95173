// A session's files: charts in place, and a download button for each.

import { getBlob, runPath } from "./api.js";
import { patiently } from "./connection.js";
import { element, icon, revealed } from "./dom.js";

const IMAGE_TYPES = new Map([
  ["gif", "image/gif"],
  ["jpeg", "image/jpeg"],
  ["jpg", "image/jpeg"],
  ["png", "image/png"],
  ["svg", "image/svg+xml"],
  ["webp", "image/webp"],
]);
const LARGEST_PICTURE = 10_000_000;
const GONE = "This file is no longer there.";

export class Files {
  #pictures = new Map(); // by path
  #signal;

  constructor(signal) {
    this.#signal = signal;
  }

  /** A path has one content, its latest, so a chart that was drawn again shows only in its last place. */
  show(runId, path, isChart) {
    const problem = element("p.problem", { role: "alert" });
    const content = () => getBlob(runPath(runId, "files", ...path.split("/")), this.#signal);
    const report = (error) => (problem.textContent = error.status === 404 ? GONE : error.message);
    const onclick = () => content().then((blob) => save(blob, path), report);
    const name = element("span.name", {}, revealed(path));
    const button = element("button.chip", { onclick, "aria-label": `Download ${path}` }, icon("download"), name);
    const image = isChart && element("img.picture", { alt: path, hidden: "" });
    if (image) {
      this.#pictures.get(path)?.remove();
      this.#pictures.set(path, image);
      patiently(content, this.#signal).then((blob) => draw(image, blob, path), report);
    }
    return element(isChart ? "div.file.chart" : "div.file", {}, image, button, problem);
  }
}

function draw(image, blob, path) {
  if (blob.size > LARGEST_PICTURE) return;
  // Opened in a tab of its own, an SVG at a blob: address would have this page's origin. At a data: one it has none.
  const reader = new FileReader();
  reader.onload = () => (image.src = reader.result);
  image.onload = () => (image.hidden = false);
  reader.readAsDataURL(new Blob([blob], { type: IMAGE_TYPES.get(path.split(".").at(-1).toLowerCase()) }));
}

function save(blob, path) {
  const href = URL.createObjectURL(new Blob([blob], { type: "application/octet-stream" }));
  element("a", { href, download: path.split("/").at(-1) }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
