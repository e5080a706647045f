"""Keeps what a red check leaves behind inside the test's own folder."""

import tempfile

import pytest


@pytest.fixture
def own_folders(own_example_kernel, tmp_path, monkeypatch):
    (tmp_path / "kept").mkdir()
    make = tempfile.mkdtemp
    monkeypatch.setattr("kernelwatch.api.mkdtemp", lambda prefix: make(prefix=prefix, dir=tmp_path / "kept"))
