"""Workloads as ordinary cases: where they come from, what is refused, and what is said of them."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn.functional import scaled_dot_product_attention as attend

import kernelwatch
import model_calls
from kernelwatch.calls.workloads.folder import read_folder
from kernelwatch.calls.workloads.reading import read_workload
from services import REPOSITORY
from services import kernelwatch as command

ONLY = ["--case", "*/workload/*"]
LIST = """
[[calls]]
slot = "sage2.attention"
name = "decode"
shapes = { q = [1, 6, 1, 80], k = [1, 2, 300, 80], v = [1, 2, 300, 80] }
count = 30

[[calls]]
slot = "flashkda.fwd"
name = "packed"
shapes = { q = [1, 50, 2, 128] }
keywords = { cu_seqlens = [0, 17, 50] }
"""


@pytest.fixture
def saved():
    """Two layers, of which the second is called three times as often."""
    torch.manual_seed(0)
    with kernelwatch.capture("saved", calls=2):
        attend(*model_calls.qkv(70))
        for _ in range(3):
            attend(*model_calls.qkv(200), is_causal=True)
    return Path("saved")


def check(*arguments):
    return command("check", "sage2", *ONLY, *arguments)


def edit_json(path, change):
    change(document := json.loads(path.read_text()))
    path.write_text(json.dumps(document))


def other_values(path):
    save_file({name: -x for name, x in load_file(path).items()}, path)


DAMAGE = {
    "truncated values": ("tensors.safetensors", lambda path: path.write_bytes(path.read_bytes()[:-9]), "safetensors"),
    "no values": ("tensors.safetensors", Path.unlink, "No such file"),
    "other values": ("tensors.safetensors", other_values, "SHA-256"),
    "truncated JSON": ("call.json", lambda path: path.write_text(path.read_text()[:-9]), "JSON"),
    "huge JSON": ("call.json", lambda path: path.write_text(path.read_text() + " " * 2**20), "limit of 1 MiB"),
    **{
        name: ("call.json", lambda path, change=change: edit_json(path, change), cause)
        for name, change, cause in [
            ("another shape", lambda call: call["forms"]["q"].update(shape=[1, 2, 9, 64]), "says that q is"),
            ("another type", lambda call: call["forms"]["v"].update(dtype="float16"), "says that v is"),
            ("another slot", lambda call: call.update(slot="sol.attention"), "has no argument"),
            ("an unknown slot", lambda call: call.update(slot="sage3.attention"), "op 'sage3.attention'"),
            ("vast strides", lambda call: call["calls"]["main"]["q"].update(strides=[1, 2**40, 64, 1]), "limit of 32"),
            ("a later version", lambda call: call.update(format_version=99), "99"),
        ]
    },
}


@pytest.mark.parametrize(("name", "damage", "cause"), DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_workload_is_refused_with_the_file_and_the_cause_before_any_call(saved, name, damage, cause):
    Path("mine.py").write_text("open('called', 'w')")
    damage(path := sorted(saved.glob(f"*/{name}"))[-1])
    done = check("--workload", saved, "--impl", "sage2.attention=mine:f")
    assert (done.returncode, str(path) in done.stderr, cause in done.stderr) == (2, True, True), done.output
    assert not Path("called").exists()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("[1, 6, 1, 80]", "[1, 5, 1, 80]", "do not divide"),
        ("[1, 6, 1, 80]", "[1, 6, 100000000000, 80]", "limit of 16 GiB"),
        (", k = [1, 2, 300, 80], v = [1, 2, 300, 80]", "", "it lacks k and v"),
        ("v = [1, 2, 300, 80]", "v = [1, 2, 299, 80]", "v is [1, 2, 299, 80], and should be [1, 2, 300, 80]"),
        ("count = 30", "keywords.causal = true", "no argument causal"),
        ("count = 30", "cuont = 30", "cuont"),
    ],
)
def test_a_wrong_list_of_shapes_is_refused(old, new, cause):
    Path("shapes.toml").write_text(LIST.replace(old, new))
    done = check("--workload", "shapes.toml")
    assert (done.returncode, "shapes.toml" in done.stderr, cause in done.stderr) == (2, True, True), done.output


def test_a_list_of_shapes_is_checked_however_an_editor_saved_it():
    Path("shapes.toml").write_text(LIST)
    Path("windows.toml").write_text(LIST, encoding="utf-8-sig", newline="\r\n")
    assert len({read_workload(name, None).digest for name in ("shapes.toml", "windows.toml")}) == 1
    for kernel, case in (("sage2", "sage2.attention/workload/decode"), ("flashkda", "flashkda.fwd/workload/packed")):
        report = kernelwatch.check(kernel, cases=["*/workload/*"], workloads=["windows.toml"])
        assert [(each.id, each.status) for _, each in report.cases()] == [(case, "pass")]


def test_the_first_format_still_opens():
    report = kernelwatch.check("sage2", cases=["*/workload/*"], workloads=[REPOSITORY / "tests/data/workload-v1"])
    (table,) = report.checks[0].workloads
    assert (report.verdict, table.calls, table.occurrences, table.coverage) == ("green", 1, 3, 0.75)


def test_time_is_weighted_by_how_often_each_call_occurred(saved):
    impl = {"sage2.attention": "impls.attention:exact"}
    report = kernelwatch.check("sage2", cases=["*/workload/*"], workloads=[saved], impl=impl)
    times = {case.id.rpartition("/")[2]: case.result.timing.median_ms for _, case in report.cases()}
    counts = {call.name: call.count for call in read_folder(saved).calls}
    assert sorted(counts.values()) == [1, 3]
    assert report.checks[0].workloads[0].variants[0].model_ms == pytest.approx(sum(times[n] * counts[n] for n in times))


def test_a_loss_is_red_only_against_a_budget_and_is_not_called_wrong(saved):
    Path("kernelwatch.toml").write_text('workloads = ["saved"]\nkernels.sage2.loss_budget = 0.1')
    assert check().returncode == 0
    Path("kernelwatch.toml").write_text('workloads = ["saved"]\nkernels.sage2.loss_budget = 0.01')
    assert [case.status for _, case in kernelwatch.check("sage2", cases=["*/workload/*"]).cases()] == [
        "over_budget"
    ] * 2
    assert check("--impl", "sage2.attention=impls.attention:exact").returncode == 0


def test_a_workload_in_the_store_is_named_by_its_content_and_needs_no_folder(saved, minio):
    store = minio.new_store()
    Path("kernelwatch.toml").write_text(f'store = "{store.locate()}"\nstore_endpoint_url = "{minio.url}"\n')
    name = command("workload", "push", saved).stdout.strip()
    hashes = [
        case.result.output_hash for _, case in kernelwatch.check("sage2", cases=ONLY[1:], workloads=[saved]).cases()
    ]
    assert command("workload", "push", saved.rename("elsewhere")).stdout.strip() == name
    shutil.rmtree("elsewhere")
    report = kernelwatch.check("sage2", cases=ONLY[1:], workloads=[name])
    assert [case.result.output_hash for _, case in report.cases()] == hashes
    assert "no such workload" in check("--workload", name[:-4] + "0000").stderr


def test_a_check_that_answered_no_call_of_its_workload_cannot_tell(saved):
    Path("shapes.toml").write_text(LIST.replace("80]", "512]"))
    Path("mine.py").write_text("def f(q, k, v, tensor_layout): raise ValueError('too wide')")
    assert check("--workload", "shapes.toml", "--impl", "sage2.attention=mine:f").returncode == 3


def test_compare_and_bisect_see_a_build_that_is_wrong_only_on_the_workload(saved):
    for build, factor in (("old", 1), ("middle", 1), ("new", 1.1)):
        Path(build).mkdir()
        Path(build, "mine.py").write_text(
            "from impls.attention import exact\n"
            f"def f(q, k, v, **keywords): return exact(q, k, v, **keywords) * ({factor} if q.shape[2] == 200 else 1)"
        )
    asked = ["sage2", "--impl", "sage2.attention=mine:f", "--workload", saved]
    compared = command("compare", *asked, *ONLY, "--base", "./old", "--head", "./new")
    assert (compared.returncode, "1 wrong" in compared.stdout) == (1, True), compared.output
    bisected = command("bisect", *asked, *ONLY, "./old", "./middle", "./new")
    assert (bisected.returncode, "new" in bisected.stdout.splitlines()[-1]) == (0, True), bisected.output


def test_a_saved_failure_is_a_workload():
    broken = ["--impl", "sage2.attention=impls.attention:k_smoothed_in_place"]
    command("check", "sage2", "--case", "sage2.attention/in-a-row/self-attention", *broken, "--save", "failures")
    assert [check("--workload", "failures", *impl).returncode for impl in (broken, [])] == [1, 0]


def test_no_value_of_a_tensor_reaches_a_result_or_a_log():
    with kernelwatch.capture("saved"):
        attend(*(torch.full((1, 1, 9, 64), 7.71875) for _ in "qkv"))
    Path("mine.py").write_text("def f(q, k, v, tensor_layout):\n print(q)\n raise ValueError(f'bad {k.max()}')")
    done = check("--workload", "saved", "--impl", "sage2.attention=mine:f", "-v", "--output", "result.json")
    assert (done.returncode, "ValueError: bad" in done.stdout) == (1, True)
    assert "7.71" not in done.output + Path("result.json").read_text()


def test_no_bits_of_a_tensor_do_either():
    with kernelwatch.capture("saved"):
        attend(*(torch.full((1, 1, 9, 64), 7.71875) for _ in "qkv"))
    Path("mine.py").write_text(
        "import torch\ndef f(q, k, v, tensor_layout):\n bits = q.view(torch.int16)\n"
        " print(bits.max().item())\n raise ValueError(bits[0, 0, 0, :2].tolist())"
    )
    done = check("--workload", "saved", "--impl", "sage2.attention=mine:f", "-v", "--output", "result.json")
    assert 'mine.py", line 5' in done.output
    assert "16631" not in done.output + Path("result.json").read_text()


def test_a_green_says_what_the_capture_missed_and_what_a_candidate_did_not_answer():
    with kernelwatch.capture("saved", calls=1):
        attend(*model_calls.qkv(70), is_causal=True)
        attend(*model_calls.qkv(71), is_causal=True)
        attend(*model_calls.qkv(70), dropout_p=0.5)
    Path("mine.py").write_text("def f(q, k, v, tensor_layout): ...")
    Path("kernelwatch.toml").write_text('kernels.sage2.implementations.attention.mine = "mine:f"')
    done = check("--workload", "saved")
    assert done.returncode == 0
    for words in ("no call of 1 of the model's 2 layers", "leaves out 1 of the model's calls", "takes no is_causal"):
        assert words in done.stdout


def test_a_budget_that_holds_nothing_says_so():
    Path("shapes.toml").write_text(LIST)
    Path("kernelwatch.toml").write_text("kernels.sage2.loss_budget = 0.001")
    assert "Not tested: loss_budget" in check("--workload", "shapes.toml").stdout
    Path("kernelwatch.toml").write_text("kernels.sage2.loss_budget = 8")
    assert check("--workload", "shapes.toml").returncode == 2
