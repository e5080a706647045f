"""`check --save`, `--pdb`, and the entry that a failure prints."""

import io
import json
import os
import py_compile
import shutil
import sys

import pytest

from impls import by_class
from impls.scripts import status_of
from kernelwatch.calls.making.expected import Expected
from kernelwatch.calls.making.saved_call import MalformedError, SavedCall
from kernelwatch.measuring.follow_up import FollowUp
from kernelwatch.measuring.worker import Worker
from kernelwatch.plan import all_cases
from kernelwatch.plan.messages import Job
from kernelwatch.results import Profile
from kernelwatch.settings import Settings
from services import REPOSITORY, kernelwatch, process

EXACT = """
import os, torch
def f(q, k, v, tensor_layout, is_causal=False):
    if not os.path.exists(os.path.dirname(__file__) + "/fixed"):
        {bug}
    q, k, v = (x.transpose(1, 2).double() for x in (q, k, v))
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=is_causal).transpose(1, 2).bfloat16()
"""


def save(tmp_path, slot, function, case):
    arguments = ["check", slot.partition(".")[0], "--impl", f"{slot}={function}", "--case", f"{slot}/{case}"]
    done = kernelwatch(*arguments, "--save", "saved", "--output", "result.json")
    assert done.returncode == 1, done.output
    return done, next(tmp_path.glob("saved/*/repro.py"), None)


@pytest.mark.parametrize("case", by_class.FAILS)
def test_each_way_of_calling_has_a_script_that_fails_until_the_fix(tmp_path, case):
    bug, fault = by_class.FAILS[case]
    _, script = save(tmp_path, "sage2.prepare_v", f"impls.by_class:prepare_v{bug.__name__}", case)
    assert fault in json.loads((tmp_path / "result.json").read_text())["cases"][0]["faults"]
    assert len(script.read_text().splitlines()) < 55
    assert status_of(script) == 1
    (tmp_path / "fixed").touch()
    assert status_of(script) == 0


@pytest.mark.parametrize(
    ("slot", "broken", "right", "case"),
    [
        ("sage2.attention", "attention:output_one_percent_large", "attention:noisy", "length/257"),
        ("sage2.attention", "attention:lse_in_base_two", "attention:noisy", "options/lse+larger"),
        ("sage2.attention", "attention:strides_ignored", "attention:exact", "views/fused"),
        ("sage2.attention", "attention:k_smoothed_in_place", "attention:exact", "in-a-row/self-attention"),
        ("sage2.attention", "attention:float32_output", "attention:exact", "length/2"),
        ("sage2.attention", "attention:no_max_subtracted", "attention:noisy", "range/largest-alike"),
        ("flashkda.fwd", "kda:fp32_state_unwritten", "kda:in_bfloat16", "options/float32-state"),
        ("flashkda.fwd", "kda:tail_chunk_written_whole", "kda:stepwise", "in-a-row/state-in-place"),
        ("sol.attention", "sol:sink_one_block_short", "sol:masked", "options/sink-keys+larger"),
        ("nvfp4.quantize", "nvfp4:rounds_twice", "nvfp4:quantize", "shape/129x100-padded"),
        ("nvfp4.quantize", "nvfp4:all_zero_is_nan", "nvfp4:quantize", "range/x-zero"),
        ("nvfp4.quantize_into", "nvfp4:into_stale_rows", "nvfp4:quantize_into", "options/spare-rows"),
    ],
)
def test_a_script_passes_another_right_implementation(tmp_path, slot, broken, right, case):
    _, script = save(tmp_path, slot, f"impls.{broken}", case)
    assert status_of(script) == 1
    script.write_text(script.read_text().replace(*(name.replace(":", "', '") for name in (broken, right))))
    assert status_of(script) == 0


def test_a_crash_is_saved_with_the_right_answer_and_its_script_needs_no_kernelwatch(tmp_path):
    (tmp_path / "mine.py").write_text(EXACT.format(bug="os.abort()"))
    done, script = save(tmp_path, "sage2.attention", "mine:f", "options/causal")
    assert f"Saved: {script}" in done.stdout
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text(
        "import sys\nsys.modules.update(kernelwatch=None, pydantic=None, numpy=None)"
    )
    ended = process(sys.executable, script, env={"PYTHONPATH": str(site)})
    assert (ended.returncode, "BUG: the process died" in ended.stdout) == (1, True), ended.output
    (tmp_path / "mine.py").write_text(EXACT.format(bug="is_causal = False"))
    assert status_of(script) == 1
    (tmp_path / "fixed").touch()
    assert process(sys.executable, script, env={"PYTHONPATH": str(site)})[:2] == (0, "Fixed.\n")
    (tmp_path / "mine.py").unlink()
    assert status_of(script) == 2


def test_a_case_that_is_no_single_call_says_so_and_stays_red(tmp_path):
    done, script = save(tmp_path, "nvfp4.quantize_into", "impls.nvfp4:into_own_global_scale", "ring/300-rows")
    assert (script, "Not saved: the case is not one call" in done.stdout) == (None, True)


def _edit(change):
    def edited(folder):
        document = json.loads((folder / "call.json").read_text())
        change(document)
        (folder / "call.json").write_text(json.dumps(document))

    return edited


def _grow(path, size):
    with path.open("ab") as file:
        file.truncate(size)


SAMPLE = REPOSITORY / "tests/data/saved-call-v1"


def opened(folder):
    saved = SavedCall(folder)
    return saved, Expected(folder, saved.device)


def test_a_saved_call_of_version_1_opens():
    saved, expected = opened(SAMPLE)
    v = saved.values["main/v"]
    assert (v.shape, saved.places["main"]["v"].offset) == ((1, 1, 1, 64), 3)
    assert expected.faults(dict(zip(expected.returned, by_class.prepare_v(v), strict=True))) == []
    assert expected.faults(dict(zip(expected.returned, by_class.prepare_v(-v), strict=True)))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda folder: (folder / "call.json").write_text("{"), "call.json: Expecting"),
        (lambda folder: (folder / "call.json").write_text("[" * 100_000), "call.json: maximum recursion"),
        (lambda folder: (folder / "expected.json").unlink(), "expected.json: there is no such file"),
        (lambda folder: _grow(folder / "call.json", 2**21), "larger than the limit of 1 MiB"),
        (lambda folder: _grow(folder / "tensors.safetensors", 2**35), "larger than the limit of 16384 MiB"),
        (lambda folder: _grow(folder / "tensors.safetensors", 100), "cannot use .*tensors.safetensors"),
        (
            lambda folder: __import__("torch").save({}, folder / "tensors.safetensors"),
            "cannot use .*tensors.safetensors",
        ),
        (_edit(lambda call: call.update(format_version=2)), "its format version is 2"),
        (_edit(lambda call: call.pop("calls")), "it lacks 'calls'"),
        (_edit(lambda call: call["calls"]["main"].update(w={})), "names the tensor main/w"),
        (_edit(lambda call: call["calls"]["main"]["v"].update(strides=[1, -1, 1, 1])), "do not suit"),
        (_edit(lambda call: call["calls"]["main"]["v"].update(strides=[1, 1, 1, 2**40])), "limit of 32 GiB"),
    ],
)
def test_a_damaged_file_is_refused_by_name(tmp_path, damage, words):
    damage(shutil.copytree(SAMPLE, tmp_path / "copy"))
    with pytest.raises(MalformedError, match=words):
        opened(tmp_path / "copy")


def test_pdb_stops_in_the_first_failing_call(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("p tuple(v.shape)\nquit\n"))
    impl = "sage2.prepare_v=impls.prepare_v:padding_not_zero"
    done = kernelwatch("check", "sage2", "--impl", impl, "--case", "*prepare_v/length/6[45]", "--pdb")
    assert (done.returncode, "by_division()" in done.stdout, "(Pdb) (1, 65, 56, 128)" in done.stdout) == (1, True, True)


def test_the_printed_entry_excuses_that_failure_and_no_other(tmp_path):
    (tmp_path / "mine.py").write_text(
        EXACT.format(bug="assert not is_causal, 'a \"quoted\" \\\\ \\x1b[31m é'; v = v * 1.1")
    )
    arguments = ["check", "sage2", "--impl", "sage2.attention=mine:f", "--case", "*attention/options/causal", "--case"]
    printed = kernelwatch(*arguments, "*attention/length/2").stdout
    (tmp_path / "kernelwatch.toml").write_text(printed[printed.index("[[known_failures]]") :])
    assert kernelwatch(*arguments, "*attention/length/2").returncode == 0
    assert kernelwatch(*arguments, "*attention/length/1").returncode == 1


@pytest.mark.parametrize(
    ("then", "status"),
    [
        ("return None", 1),
        ("return q, k", 1),
        ("k.zero_(); raise ValueError", 1),
        ("import a_missing_dependency", 2),
        ("raise ValueError", 0),
    ],
)
def test_outside_the_contract_only_a_clean_refusal_is_a_fix(tmp_path, then, status):
    (tmp_path / "mine.py").write_text(EXACT.format(bug="v = -v"))
    _, script = save(tmp_path, "sage2.attention", "mine:f", "memory/order-0132")
    (tmp_path / "mine.py").write_text(EXACT.format(bug=then))
    assert status_of(script) == status
    expected = script.with_name("expected.json")
    expected.write_text(json.dumps(json.loads(expected.read_text()) | {"outputs": {"output": ["result"]}}))
    (tmp_path / "fixed").touch()
    assert status_of(script) == 2


def test_a_script_still_looks_for_a_race_after_a_first_call_that_compiles(tmp_path):
    (tmp_path / "mine.py").write_text(EXACT.format(bug="v = v * 0"))
    _, script = save(tmp_path, "sage2.attention", "mine:f", "length/2")
    slow_then_wrong = "import time; first = not vars(f); f.ran = True; time.sleep(1.1 * first); v = v * first"
    (tmp_path / "mine.py").write_text(EXACT.format(bug=slow_then_wrong))
    assert status_of(script) == 1


def test_a_script_never_calls_fixed_what_it_has_not_seen_fail(tmp_path):
    (tmp_path / "mine.py").write_text(EXACT.format(bug="v = v * (f.__dict__.setdefault('first', q.shape) == q.shape)"))
    done, script = save(tmp_path, "sage2.attention", "mine:f", "length/6[34]")
    assert ("did not fail in a fresh process" in done.stdout, "intermittent = true" in done.stdout) == (True, True)
    assert status_of(script) == 2
    # The edit keeps the file's size and its second, which is all that Python goes by.
    mine, second = tmp_path / "mine.py", 10**9
    os.utime(mine, (second, second))
    os.utime(py_compile.compile(str(mine)), (second, second))
    mine.write_text(EXACT.format(bug="f.calls = getattr(f, 'calls', 0) + 1; v = v * (f.calls != 3)"))
    os.utime(mine, (second, second + 0.5))
    assert status_of(script) == 1
    shutil.rmtree(script.with_name("replay"))
    assert status_of(script) == 2


def test_a_full_size_crash_is_saved_with_no_answer(tmp_path):
    (tmp_path / "mine.py").write_text(EXACT.format(bug="raise ValueError"))
    settings = Settings().with_impl("sage2.attention", "mine:f")
    case = all_cases(settings, "sage2")[0].variant("large", full_size=True)
    with Worker(Job("sage2", Profile.QUICK, settings)) as worker:
        script = f"{FollowUp(save=tmp_path).run_again(worker, case).saved}/repro.py"
    assert status_of(script) == 1
    (tmp_path / "fixed").touch()
    assert status_of(script) == 0
