"""From messages to tokens by the model's own chat template, and from tokens back to text."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

# Breaks up a special token's text inside a message. No message holds this lone surrogate once it is valid UTF-8.
_BREAK = "\ud800"


class ChatFormat:
    """The tokenizer and chat template of the model in `folder`. `window` is its context size in tokens."""

    def __init__(self, folder: Path) -> None:
        settings = json.loads((folder / "tokenizer_config.json").read_bytes())
        self.window: int = settings["model_max_length"]
        # The reply also ends if the model starts another turn or another document.
        self.end_tokens: list[str] = [settings[name] for name in ("eos_token", "bos_token", "unk_token")]
        self._template = ImmutableSandboxedEnvironment().from_string(settings["chat_template"])
        self._tokenizer = Tokenizer.from_file(folder / "tokenizer.json").compile()
        special = "|".join(re.escape(token.content) for token in self._tokenizer.added_tokens.values())
        self._special_token = re.compile(f"({special})")

    def encode(self, messages: list[dict[str, str]]) -> list[str]:
        """Return the prompt's tokens for `messages`. A special token typed in a message stays plain text."""
        escaped = [{"role": message["role"], "content": self._escape(message["content"])} for message in messages]
        prompt = self._template.render(messages=escaped, add_generation_prompt=True)
        tokens = []
        for index, part in enumerate(self._special_token.split(prompt)):
            if index % 2:
                tokens.append(part)
            else:
                tokens += self._tokenizer.tokenize(part.replace(_BREAK, ""), encode_special_tokens=True)
        return tokens

    def decode(self, token_ids: Iterable[int]) -> Iterator[str]:
        """The text that each token adds, which is empty until a character is whole."""
        stream = self._tokenizer.decode_stream(skip_special_tokens=True)
        return (stream.step(token_id) or "" for token_id in token_ids)

    def _escape(self, content: str) -> str:
        valid = content.encode(errors="replace").decode()
        return self._special_token.sub(lambda match: _BREAK.join(match[0]), valid)
