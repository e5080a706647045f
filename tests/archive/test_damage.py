"""A damaged store loses no night."""

import os
import shutil
from datetime import timedelta

import pytest

from kernelwatch.archive import baseline_log
from kernelwatch.store import open_store
from made_up import Nights, case, days_ago, twice
from services import kernelwatch

CHECK = ("check", "sage2", "--case", "*prepare_v/length/33", "--store", "store")


@pytest.fixture
def nights(tmp_path):
    made = Nights(open_store(str(tmp_path / "store")), days_ago(10))
    made.steady(7)
    baseline_log.accept(made.store, made.summary, None, "me", "first")
    return made


def tear(*paths):
    assert paths
    for path in paths:
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def test_strays_are_ignored_and_doctor_names_them(nights, tmp_path):
    for folder in ("history", "baselines", "baselines/nvidia-h100", "ledger", "runs", "alerts"):
        for name in ("Thumbs.db", "0000 - Copy.json"):
            (tmp_path / "store" / folder).mkdir(exist_ok=True)
            (tmp_path / "store" / folder / name).write_text("{")
    assert (nights.judge(twice(1.5)).status, nights.report.warnings) == ("slower", [])
    for command in (CHECK, ("baseline", "show", *CHECK[-2:]), ("baseline", "revert", "--why", "w", *CHECK[-2:])):
        assert kernelwatch(*command).returncode == 0
    assert kernelwatch("doctor", "--no-builds", "--store", "store").stdout.count("is ignored") == 8


@pytest.mark.parametrize(("reports_remain", "words"), [(True, "rebuilt"), (False, "skipped")])
def test_a_torn_summary_is_rebuilt_or_skipped_with_a_warning(nights, tmp_path, reports_remain, words):
    nights.judge(twice(1.5))
    tear(min((tmp_path / "store/history").iterdir()))
    if not reports_remain:
        shutil.rmtree(tmp_path / "store/runs")
    assert kernelwatch("status", "--max-age", "30d", "--store", "store").returncode == (1 if reports_remain else 3)
    assert words in kernelwatch("doctor", "--no-builds", "--store", "store").stdout
    assert words in kernelwatch(*CHECK).stdout
    verdict = nights.judge(twice(1.5))
    assert (verdict.status, verdict.is_new, words in nights.report.warnings[0]) == ("slower", not reports_remain, True)


def test_a_regression_outlives_every_ledger_and_all_the_good_nights(nights, tmp_path):
    baseline_log.revert(nights.store, "NVIDIA H100", "me", "so that only the nights know")
    nights.judge(twice(1.5))
    tear(*(tmp_path / "store/ledger").iterdir(), *sorted((tmp_path / "store/history").iterdir())[1:])
    shutil.rmtree(tmp_path / "store/runs")
    assert [nights.judge(twice(ms)).status for ms in (1.5, 1)] == ["slower", "pass"]


def test_a_ledger_gives_what_the_summaries_give_even_when_a_night_comes_late(nights, tmp_path):
    for hours in (1, 2, 3):
        nights.judge(twice(0.5, "sage2.attention/late"), started=nights.start + timedelta(hours=hours))
    nights.judge(twice(1))
    with_ledgers = nights.past.ledger.series
    shutil.rmtree(tmp_path / "store/ledger")
    nights.count -= 1
    nights.judge(twice(1))
    assert "sage2.attention/late" in with_ledgers
    assert with_ledgers == nights.past.ledger.series


def test_a_torn_baseline_costs_only_what_rests_on_it_until_it_is_reverted(nights, tmp_path):
    nights.judge(twice(1.5))
    nights.accept()
    tear(min((tmp_path / "store/baselines/nvidia-h100").iterdir()))
    nights.judge(twice(1.5), case("untimed"), case("wrong", "fail"))
    assert [verdict.status for _, verdict in nights.report.cases()] == ["error", "pass", "fail"]
    assert nights.judge(twice(1), device="NVIDIA B200").status == "pass"
    assert "corrupt_result: baselines/nvidia-h100/" in kernelwatch("doctor", "--no-builds", "--store", "store").stdout
    assert kernelwatch("baseline", "revert", "--why", "torn", "--store", "store").returncode == 0
    assert [nights.judge(twice(ms)).status for ms in (1, 1.5)] == ["pass", "slower"]


def test_an_object_is_on_the_disk_before_it_has_its_name(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append((os.fstat(file).st_ino, (tmp_path / "s/a/b").exists())))
    open_store(str(tmp_path / "s")).put("a/b", b"x")
    inodes = [(tmp_path / name).stat().st_ino for name in ("s/a/b", "s/a", "s", ".")]
    assert synced == list(zip(inodes, [False, True, True, True], strict=True))


def test_a_store_copied_to_a_bucket_and_back_goes_on_judging(nights, tmp_path, minio):
    bucket = minio.new_store()
    for path in (path for path in (tmp_path / "store").rglob("*") if path.is_file()):
        minio.client.upload_file(str(path), "bucket", f"{bucket.prefix}{path.relative_to(tmp_path / 'store')}")
    nights.store = bucket
    assert (nights.judge(twice(1.5)).status, nights.report.warnings) == ("slower", [])
    for key in (
        minio.client.get_paginator("list_objects_v2")
        .paginate(Bucket="bucket", Prefix=bucket.prefix)
        .search("Contents[].Key")
    ):
        path = tmp_path / "back" / key.removeprefix(bucket.prefix)
        path.parent.mkdir(parents=True, exist_ok=True)
        minio.client.download_file("bucket", key, str(path))
    nights.store = open_store(str(tmp_path / "back"))
    assert not nights.judge(twice(1.5)).is_new
