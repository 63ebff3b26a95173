import fcntl

from convo.runtime import _disk


def test_on_macos_the_drive_is_told_to_empty_its_own_cache(monkeypatch):
    asked = []
    with monkeypatch.context() as patch:
        patch.setattr(_disk.sys, "platform", "darwin")
        patch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
        patch.setattr(fcntl, "fcntl", lambda *arguments: asked.append(arguments))
        _disk.sync_to_disk(7)
    assert asked == [(7, 51)]
