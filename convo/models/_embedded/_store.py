"""The converted model on disk: where it lives, whether it is whole, and building it when it is not."""

import errno
import json
import os
import shutil
import sys
from pathlib import Path

from convo.models._embedded._fetch import MODEL, REVISION, fetch
from convo.models._embedded._support import POLL_SECONDS, holding, raise_if_cancelled, require_local
from convo.runtime._errors import ModelError

_FORMAT = 1  # raise it whenever the converter's output changes
_CHECKSUMS = "checksums.json"
_FILES = ("config.json", "model.bin", "tokenizer.json", "tokenizer_config.json", "vocabulary.json")
_BUILD_BYTES = 1_100_000_000  # the checkpoint and its conversion, side by side


def model_folder() -> Path:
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
    """The model's folder, built first if it is missing or damaged. A whole one is only read, so it may be read-only."""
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
