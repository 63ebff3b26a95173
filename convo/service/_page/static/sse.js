// Reads server-sent events from a fetch response. EventSource will not do: it cannot send the token in a header.

/** Yields `{ id, type, data }` for each whole event. One that the connection cut short is dropped. */
export async function* serverEvents(response, onActivity) {
  let event = { data: [] };
  for await (const line of lines(response.body, onActivity)) {
    const [, field, value] = /^([^:]*):? ?(.*)$/s.exec(line);
    if (field === "data") event.data.push(value);
    else if (field === "event") event.type = value;
    else if (field === "id") event.id = value;
    else if (line === "") {
      if (event.data.length) yield { ...event, data: JSON.parse(event.data.join("\n")) };
      event = { data: [] };
    }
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
