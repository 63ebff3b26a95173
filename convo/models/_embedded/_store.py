"""The embedded model on disk: where it is, whether it is intact, and downloading and converting it if not."""

import errno
import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any

from convo.models._embedded._support import POLL_SECONDS, holding, raise_if_cancelled, require_local
from convo.runtime._errors import ModelError

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
# Pinned, because the converter and the compact prompt were checked against these very weights.
REVISION = "a10cc1512eabd3dde888204e902eca88bddb4951"

_CHECKPOINT_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
_FORMAT = 1  # raise it whenever the converter's output changes
_CHECKSUMS = "checksums.json"
_FILES = ("config.json", "model.bin", "tokenizer.json", "tokenizer_config.json", "vocabulary.json")
_BUILD_BYTES = 1_100_000_000  # the checkpoint and its conversion, side by side


def model_folder() -> Path:
    """The converted model's folder, under CONVO_MODEL_DIR or else the user's cache folder. It may not exist yet."""
    from platformdirs import user_cache_path

    chosen = os.environ.get("CONVO_MODEL_DIR")
    root = Path(chosen).expanduser() if chosen else user_cache_path("convo", appauthor=False) / "models"
    return root.absolute() / f"{MODEL.partition('/')[2]}-{REVISION[:8]}-v{_FORMAT}"


def is_downloaded() -> bool:
    """Whether the model can start with no network."""
    folder = model_folder()
    try:
        return bool(json.loads((folder / _CHECKSUMS).read_bytes()) == _checksums(folder))
    except (OSError, ValueError):
        return False


def ensure_downloaded() -> Path:
    """Return the model's folder, building it first if it is missing or damaged. An intact folder may be read-only."""
    folder = model_folder()
    if not is_downloaded():
        require_local("huggingface_hub", "ml_dtypes", "safetensors")
        try:
            _build_unless_another_process_does(folder)
        except OSError as error:
            raise ModelError(
                f"Could not store the embedded model in {folder.parent} ({error.strerror or error}). It needs a "
                f"writable folder with {_BUILD_BYTES / 1e9} GB free: make room, or set CONVO_MODEL_DIR to another."
            ) from error
    return folder


def _checksums(folder: Path) -> dict[str, str]:
    import hashlib

    checksums = {}
    for name in _FILES:
        with (folder / name).open("rb") as file:
            checksums[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return checksums


def _build_unless_another_process_does(folder: Path) -> None:
    from filelock import FileLock, Timeout

    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(f"{folder}.lock")
    announced = False

    def try_acquire() -> bool:
        nonlocal announced
        try:
            lock.acquire(timeout=POLL_SECONDS)
        except Timeout:
            if not announced:
                print("Waiting for another process to download the embedded model.", file=sys.stderr)
            announced = True
            return False
        return True

    with holding(try_acquire, lock.release):
        if not is_downloaded():
            _build(folder)


def _build(folder: Path) -> None:
    from convo.models._embedded._convert import convert

    # One fixed name is safe under the lock, and lets this build clear what a killed one left.
    scratch = Path(f"{folder}.partial")
    checkpoint, converted = scratch / "checkpoint", scratch / "converted"
    for leftover in (scratch, folder):
        shutil.rmtree(leftover, ignore_errors=True)
    if shutil.disk_usage(folder.parent).free < _BUILD_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    try:
        converted.mkdir(parents=True)
        fetch(checkpoint)
        raise_if_cancelled()
        print(f"Converting it into {folder}", file=sys.stderr)
        convert(checkpoint, converted)
        (converted / _CHECKSUMS).write_text(json.dumps(_checksums(converted)), encoding="utf-8")
        converted.rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def fetch(target: Path) -> None:
    """Download the checkpoint into `target`. The hub's cache is bypassed, since the checkpoint is used only once."""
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
        get_hf_file_metadata(hf_hub_url(MODEL, _CHECKPOINT_FILES[0], revision=REVISION))
        print(f"Downloading {MODEL} (726 MB). This happens once.", file=sys.stderr)
        for name in _CHECKPOINT_FILES:
            hf_hub_download(MODEL, name, revision=REVISION, local_dir=target, tqdm_class=Progress)
    except (httpx2.HTTPError, ConnectionError, errors.EntryNotFoundError, errors.XetDownloadError) as error:
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ModelError(
            f"Could not download {MODEL} from the Hugging Face hub ({reason}). Check the network and try again, "
            "or set CONVO_MODEL_DIR to a copy of convo's model folder from another machine."
        ) from error
