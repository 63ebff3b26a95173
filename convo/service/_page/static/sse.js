// Reads server-sent events from a fetch response. EventSource will not do: it cannot send the token in a header.

/** Yields the data of each event, which the service sends as one line of JSON. One that was cut short is dropped. */
export async function* serverEvents(response, onActivity) {
  for await (const line of lines(response.body, onActivity)) {
    if (line.startsWith("data:")) yield JSON.parse(line.slice("data:".length));
  }
}

async function* lines(body, onActivity) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    onActivity();
    const pieces = chunk.value.split("\n");
    pieces[0] = rest + pieces[0];
    rest = pieces.pop();
    for (const line of pieces) yield line.replace(/\r$/, "");
  }
}
