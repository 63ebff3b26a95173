"""Listing and opening a work folder's files, with descriptors of folders and, as on Windows, without."""

from pathlib import Path

import pytest

from convo.coding import _files
from convo.service._files import open_file, visible_files


@pytest.mark.parametrize("has_folder_descriptors", [True, False])
def test_files_are_served_and_links_are_not(has_folder_descriptors, monkeypatch, tmp_path):
    monkeypatch.setattr(_files, "_CAN_REFUSE_LINKS", has_folder_descriptors)
    for path in ("work/charts/a.png", "outside/b.txt"):
        Path(path).parent.mkdir(parents=True)
        Path(path).write_text("data")
    work = tmp_path.resolve() / "work"
    (work / "folder").symlink_to(tmp_path / "outside")
    (work / "file").symlink_to(tmp_path / "outside/b.txt")
    assert [name for name, _ in visible_files(work)] == ["charts/a.png"]
    with open_file(work, "charts/a.png") as file:
        assert file.read() == b"data"
    assert open_file(work, "folder/b.txt") is None and open_file(work, "file") is None
