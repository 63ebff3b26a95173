"""Download the embedded model's checkpoint from the Hugging Face hub."""

import sys
from pathlib import Path
from typing import Any

from convo.models._embedded._support import raise_if_cancelled
from convo.runtime._errors import ModelError

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
# Pinned, because the converter and the compact prompt were checked against these very weights.
REVISION = "a10cc1512eabd3dde888204e902eca88bddb4951"

_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")


def fetch(target: Path) -> None:
    """Download into `target`, not the hub's cache, where the checkpoint would stay after its only use."""
    import httpx2
    from huggingface_hub import errors, get_hf_file_metadata, hf_hub_download, hf_hub_url
    from tqdm import tqdm

    class Progress(tqdm):  # type: ignore[type-arg]  # generic only in its stubs
        def __init__(self, **options: Any) -> None:
            # The hub's label can be the tail of a URL, and the small files are over too soon to need a bar.
            options.update(desc="Downloading", delay=0.5)
            super().__init__(**options)

        def update(self, n: float | None = 1) -> bool | None:
            raise_if_cancelled()
            return super().update(1 if n is None else n)

    try:
        # This fails at once with no network, where a download would first retry aloud for half a minute.
        get_hf_file_metadata(hf_hub_url(MODEL, _FILES[0], revision=REVISION))
        print(f"Downloading {MODEL} (726 MB). This happens once.", file=sys.stderr)
        for name in _FILES:
            hf_hub_download(MODEL, name, revision=REVISION, local_dir=target, tqdm_class=Progress)
    except (httpx2.HTTPError, ConnectionError, errors.EntryNotFoundError, errors.XetDownloadError) as error:
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ModelError(
            f"Could not download {MODEL} from the Hugging Face hub ({reason}). Check the network and try again, "
            "or set CONVO_MODEL_DIR to a copy of convo's model folder from another machine."
        ) from error
