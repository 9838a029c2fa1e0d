import errno
import os

import pytest

from pylucas.files import work_file


@pytest.fixture
def no_settling(monkeypatch):
    """A last line without a newline counts at once."""
    monkeypatch.setattr(work_file, "SETTLE_SECONDS", 0)


@pytest.fixture
def no_syncing(monkeypatch):
    """For tests that write thousands of files. A kill, unlike a power cut, loses nothing that is unsynced."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture(params=["hard links", "no hard links"])
def file_system(request, monkeypatch):
    """A local disk, and then one that refuses hard links as Google Drive does."""

    def refuse(*arguments):
        raise OSError(errno.EOPNOTSUPP, "Operation not supported")

    if request.param == "no hard links":
        monkeypatch.setattr(os, "link", refuse)
    return request.param
