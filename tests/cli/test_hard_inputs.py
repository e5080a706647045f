"""Input that is deep, large or in another script, and a disk that is full."""

import errno
import json
import os
import resource
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelwatch.calls.model import distinct_name
from kernelwatch.sources import code_sha256
from kernelwatch.support.toml import parse_toml
from services import BIN, REPOSITORY, kernelwatch

DEEP = {
    "arrays": "[" * 5000 + "]" * 5000,
    "tables": "{a=" * 5000 + "1" + "}" * 5000,
    "what tomllib can still parse": "[" * 250 + "]" * 250,
    "a dotted key": "{" + "a." * 400_000 + "a=1}",
    "a quoted key": "{" + '"a" . ' * 100_000 + "a=1}",
}
TOO_DEEP = "nested more deeply than the limit of 32 levels"


def entry(name=None, tokens=8, more=""):
    named = f"name = {json.dumps(name, ensure_ascii=False)}\n" if name else ""
    return f'[[calls]]\nslot = "sage2.prepare_v"\n{named}shapes = {{ v = [1, {tokens}, 2, 64] }}\n{more}\n'


def listed(*lists):
    arguments = []
    for number, text in enumerate(lists):
        Path(f"{number}.toml").write_text(text, encoding="utf-8")
        arguments += ["--workload", f"{number}.toml"]
    return arguments


def names(*arguments):
    done = kernelwatch("cases", "sage2", *arguments)
    assert done.returncode == 0, done.output
    return [word.partition("/workload/")[2] for word in done.stdout.split() if "/workload/" in word]


@pytest.mark.parametrize("kind", DEEP)
@pytest.mark.parametrize("place", ["settings", "--set", "shapes"])
def test_deep_toml_is_refused(kind, place):
    Path("deep.toml").write_text(f"kernels.sage2.seed = {DEEP[kind]}")
    arguments = {
        "settings": ["--settings", "deep.toml"],
        "--set": ["--set", f"kernels.sage2.seed={DEEP[kind]}"],
        "shapes": listed(entry(more=f"keywords.x = {DEEP[kind]}")),
    }
    done = kernelwatch("cases", *arguments[place])
    assert (done.returncode, TOO_DEEP in done.stderr, len(done.stderr) < 300) == (2, True, True), done.stderr[:500]


def test_a_deep_key_or_an_endless_number_on_the_command_line_is_refused():
    assert TOO_DEEP in kernelwatch("cases", "--set", "kernels." + "a." * 5000 + "a=1").stderr
    assert "too many digits" in kernelwatch("cases", "--set", "schedule=" + "9" * 5000).stderr


def test_dots_and_brackets_in_text_are_no_nesting():
    text = "a." * 100 + "[" * 100
    assert parse_toml(f'reason = "{text}"') == {"reason": text}


@pytest.mark.parametrize("levels", [100, 190, 100_000])
def test_deep_json_in_a_saved_call_is_refused(levels):
    (sample,) = (REPOSITORY / "tests/data/workload-v1").glob("*/call.json")
    document = json.loads(sample.read_text()) | {"sha256": None}
    document["keywords"]["deep"] = {"value": "DEEP"}
    Path("call").mkdir()
    Path("call/call.json").write_text(json.dumps(document).replace('"DEEP"', "[" * levels + "]" * levels))
    done = kernelwatch("workload", "show", "call")
    assert (done.returncode, "call.json" in done.stderr, "limit" in done.stderr) == (2, True, True), done.stderr


@pytest.mark.parametrize("given", [("编码", "解码"), ("кот", "пёс"), ("कि", "की"), ("é", "è")])
def test_names_in_any_script_stay_apart(given):
    first, second = (entry(name) for name in given)
    assert names(*listed(first + second)) == names(*listed(first, second)) == list(given)


def test_a_name_that_collides_with_none_keeps_its_id():
    found = names(*listed("".join(map(entry, ["block 1", "café", "编码", "a_b", "a b", "a b", "😀", "😞"]))))
    assert found[:4] == ["block_1", "caf_", "__", "a_b"]
    assert (len(found), len(set(found))) == (7, 7)


def test_two_calls_cannot_share_a_name():
    done = kernelwatch("cases", *listed(entry("编码") + entry("编码", tokens=9)))
    assert (done.returncode, "call 2: another call is named 编码" in done.stderr) == (2, True)


@given(st.text(min_size=1, max_size=200), st.text(min_size=1, max_size=200))
def test_a_distinct_name_is_safe_in_a_glob_and_a_path(first, second):
    name = distinct_name(first)
    assert (name == distinct_name(second)) == (first == second)
    assert (set(name) & set("/\\*?[], \n\0"), name.startswith("."), len(name.encode()) < 200) == (set(), False, True)


def test_such_names_survive_the_store_and_can_be_chosen():
    pushed = kernelwatch("workload", "push", listed(entry("编码") + entry("解码", tokens=9))[1]).stdout.strip()
    done = kernelwatch("check", "sage2", "--workload", pushed, "--case", "*/解码", "--output", "result.json")
    ids = [case["id"] for case in json.loads(Path("result.json").read_bytes())["cases"]]
    assert (done.returncode, ids) == (0, ["sage2.prepare_v/workload/解码"]), done.output


def test_a_list_may_have_ten_thousand_calls_and_no_more(monkeypatch):
    text = "".join(entry(f"transformer_blocks.{n}.attention.processor.to_v", n + 1) for n in range(10_000))
    assert len(text) > 2**20
    assert len(names(*listed(text))) == 10_000
    monkeypatch.delattr("tomllib.loads")  # Neither refusal may wait for the parser.
    assert "10001 calls, and the limit is 10000" in kernelwatch("workload", "show", listed(text + entry())[1]).stderr
    os.truncate("0.toml", 2**32)
    assert "larger than the limit of 16 MiB" in kernelwatch("workload", "show", "0.toml").stderr


@pytest.mark.parametrize(("number", "status"), [(errno.ENOSPC, 3), (errno.EDQUOT, 3), (errno.EACCES, 2)])
def test_a_full_disk_under_the_store_is_no_bad_usage(monkeypatch, number, status):
    def fail(descriptor):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "fsync", fail)
    done = kernelwatch("workload", "push", listed(entry())[1], "--store", "store")
    assert (done.returncode, done.stderr.count("\n"), os.strerror(number) in done.stderr) == (status, 1, True)
    assert not [path for path in Path("store").rglob("*") if path.is_file()]


def test_a_home_that_takes_no_more_bytes_could_not_tell():
    def allow_only_small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    variables = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}  # Cut short, it would break each later import.
    done = subprocess.run(
        [BIN / "kernelwatch", "run"], env=variables, capture_output=True, text=True, preexec_fn=allow_only_small_files
    )
    assert (done.returncode, "Traceback" in done.stderr, "File too large" in done.stderr) == (3, False, True), (
        done.stderr
    )


def test_a_build_may_have_a_file_whose_name_is_not_utf8():
    Path("build").mkdir()
    empty = code_sha256(Path("build"))
    Path("build", os.fsdecode(b"caf\xe9.py")).touch()
    assert code_sha256(Path("build")) != empty
