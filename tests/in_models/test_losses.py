"""What a model loses is measured, shown, followed and searched."""

import ast
import gc
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import kernelwatch
import tiny_models
from kernelwatch.calls.capture.layers import Place
from kernelwatch.kernels.sage2.portable import sageattn
from kernelwatch.plan.model_cases import model_cases
from kernelwatch.settings import Settings
from kernelwatch.worker.models.distance import distances
from kernelwatch.worker.models.in_place import Judged
from kernelwatch.worker.models.outputs import left_out_of, outputs_in
from kernelwatch.worker.models.search import search
from kernelwatch.worker.models.serving import ModelServer
from kernelwatch.worker.models.swapping import Callee
from kernelwatch.worker.trial import Trial
from services import kernelwatch as command

ONLY = ("--case", "*/model/*")
FINE = "from impls.attention import exact as sageattn"
COARSE = "from kernelwatch.kernels.sage2.portable import sageattn"
OTHER_ROUNDING = """from kernelwatch.kernels.sage2 import portable
def sageattn(q, k, v, **keywords):
    return portable.sageattn((q.float() * 1.5).to(q.dtype), (k.float() / 1.5).to(k.dtype), v, **keywords)"""
SLOW = f"{COARSE} as plain\nimport time\ndef sageattn(*a, **k):\n    time.sleep(0.01)\n    return plain(*a, **k)"


def build(name, code):
    Path(name, "sageattention").mkdir(parents=True, exist_ok=True)
    Path(name, "sageattention/__init__.py").write_text(code)
    return f"./{name}"


def test_each_output_has_the_measure_that_suits_it():
    exact = {
        "logits": torch.eye(4),
        "video": torch.linspace(-1, 1, 3 * 2 * 64).view(1, 3, 2, 8, 8),
        "ids": torch.arange(4),
    }
    ours = {"logits": torch.eye(4)[[1, 1, 2, 3]], "video": exact["video"] + 0.02, "ids": torch.tensor([0, 1, 2, 9])}
    logits, video, ids = distances(ours, exact).values()
    assert (logits.error, logits.changed_tokens, logits.psnr) == (pytest.approx(0.5**0.5), 0.25, None)
    assert (video.psnr, video.changed_tokens) == (pytest.approx(40), None)
    assert (ids.error, ids.changed_tokens) == (0.25, 0.25)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.float16, torch.float32])
def test_a_pictures_loss_does_not_depend_on_its_type(dtype):
    exact = torch.full((8, 8, 3), 100).to(dtype)
    exact[0, 0] = 0
    assert distances({"x": exact + 2 * (exact > 0)}, {"x": exact})["x"].error == pytest.approx(0.02)


def test_no_part_of_what_a_model_returns_is_dropped_unsaid():
    frames, ragged = [[Image.new("RGB", (8, 9))] * 2], [torch.ones(1), {"deep": np.ones(2)}]
    returned = {"logits": (torch.ones(1, 5),) * 3, "frames": frames, "ragged": ragged, "text": ["a"], "none": None}
    shapes = {"logits": (3, 1, 5), "frames": (1, 2, 9, 8, 3), "ragged.0": (1,), "ragged.1.deep": (2,)}
    assert ({name: x.shape for name, x in outputs_in(returned).items()}, left_out_of(returned)) == (shapes, ["text.0"])


def test_a_shared_mask_value_hides_no_loss():
    assert distances({"x": torch.tensor([1.1, -1e9])}, {"x": torch.tensor([1, -1e9])})["x"].error == pytest.approx(0.1)


@pytest.mark.parametrize("ruled_out", [-math.inf, torch.finfo().min])
def test_a_token_that_is_ruled_out_neither_hides_a_loss_nor_makes_one(ruled_out):
    exact, ours = torch.tensor([1, ruled_out, 5]), torch.tensor([1.1, ruled_out, ruled_out])
    assert distances({"x": ours}, {"x": exact})["x"].error == pytest.approx(0.1)
    assert distances({"x": ours[:2]}, {"x": exact})["x"].error == 1


def test_pictures_are_shown_only_on_request():
    arguments = ("check", "sage2", "--model", "tiny_models:several_outputs", *ONLY, "--html", "r.html")
    done = command(*arguments, "--output", "r.json")
    assert all(words in done.stdout for words in ("changed top tokens", "PSNR", "Right roundings"))
    assert "iVBOR" not in Path("r.html").read_text() + Path("r.json").read_text()  # How every PNG begins.
    command(*arguments, "--set", "show_pictures=true")
    page = Path("r.html").read_text()
    assert (page.count("base64,iVBOR"), "<b>image" in page) == (2, False)


@pytest.mark.parametrize("model", ["talkative", "raises"])
def test_no_value_reaches_a_report_or_a_log(model):
    Path("mine.py").write_text("def f(q, k, v, **keywords):\n    print(v)\n    raise ValueError(v.flatten()[0].item())")
    files = {"--html": "r.html", "--output": "r.json", "--markdown": "r.md", "--junit": "r.xml"}
    chosen = ("--model", f"tiny_models:{model}", *ONLY, "--impl", "sage2.attention=mine.py:f", "-v")
    done = command("check", "sage2", *chosen, *(word for pair in files.items() for word in pair))
    said = done.output + "".join(Path(file).read_text() for file in files.values())
    assert "ValueError" in said
    assert not any(text in said for text in ("0.735", "0.734", "secret word"))


@pytest.mark.parametrize(
    ("model", "status", "words"), [("sampler", 1, "over budget"), ("unseeded", 3, "two exact passes differ")]
)
def test_the_budget_holds_unless_the_model_is_that_noisy_by_itself(model, status, words):
    done = command(
        "check", "sage2", "--model", f"tiny_models:{model}", *ONLY, "--set", "kernels.sage2.loss_budget=0.001"
    )
    assert (done.returncode, words in done.stdout) == (status, True), done.output


def test_over_nights_a_coarser_kernel_is_red_and_another_rounding_is_not():
    Path("kernelwatch.toml").write_text(
        "models = ['tiny_models:chaotic']\nkernels.sage2.impl.attention = 'build/sageattention/__init__.py:sageattn'"
    )

    def night(store, code):
        build("build", code)
        command("check", "sage2", *ONLY, "--output", "night.json")
        return command("report", "night.json", "--store", store)

    assert [night("one", code).returncode for code in (COARSE, OTHER_ROUNDING)] == [0, 0]
    assert night("two", FINE).returncode == 0
    coarser = night("two", COARSE)
    assert (coarser.returncode, "the model's calls: whole error grew" in coarser.stdout) == (1, True), coarser.output


def test_calls_that_stop_reaching_the_kernel_are_no_improvement():
    Path("kernelwatch.toml").write_text(
        "models = ['tiny_models:partly_causal']\n"
        "kernels.sage2.impl.attention = 'build/sageattention/__init__.py:sageattn'"
    )
    nights = []
    for code in (COARSE, f"{COARSE} as f\ndef sageattn(q, k, v, tensor_layout):\n    return f(q, k, v, tensor_layout)"):
        build("build", code)
        command("check", "sage2", *ONLY, "--output", "night.json")
        nights.append(command("report", "night.json", "--store", "store"))
    assert [each.returncode for each in nights] == [0, 3]
    assert "33.3% of the model's calls now fall back, and 0.0% did on earlier nights" in nights[1].stdout
    assert command("baseline", "accept", *ONLY, "--why", "meant", "--store", "store").returncode == 0
    assert command("check", "sage2", *ONLY, "--store", "store").returncode == 0


@pytest.mark.parametrize(("base", "head", "fault"), [(FINE, COARSE, "less_accurate"), (COARSE, SLOW, "slower")])
def test_compare(base, head, fault):
    Path("kernelwatch.toml").write_text("bump = {min_rounds = 3, max_rounds = 3}")
    sides = {"base": build("base", base), "head": build("head", head)}
    ((_, case),) = kernelwatch.compare("sage2", **sides, models=["tiny_models:chaotic"], cases=[ONLY[1]]).cases()
    assert fault in case.faults, case.message


def test_nothing_excuses_a_wrong_call_since_it_hides_the_later_ones():
    wrong = "from impls.in_models import sage2_row_from_0 as sageattn"
    models = ("--impl", "sage2.attention=sageattention:sageattn", "--model", "tiny_models:sampler", *ONLY)
    alike = command("compare", "sage2", "--base", build("base", wrong), "--head", build("head", wrong), *models)
    red = command("check", "sage2", "--source", "./base", *models, "--html", "r.html")
    assert (red.returncode, "[[known_failures]]" in Path("r.html").read_text()) == (1, False), red.output
    entry = 'cases = ["*/model/*"], builds = ["*"], faults = ["mismatch"], reason = "old", expires = 2999-01-01'
    Path("kernelwatch.toml").write_text(f"known_failures = [{{{entry}}}]")
    for done in (alike, command("check", "sage2", "--source", "./base", *models)):
        assert (done.returncode, "no call after that was judged" in done.stdout) == (3, True), done.output


@pytest.mark.parametrize(
    ("budget", "words"), [((), "in its error"), (("--set", "kernels.sage2.loss_budget=0.02"), "in its loss")]
)
def test_bisect_finds_where_the_loss_grew(budget, words):
    builds = [build(f"b{index}", code) for index, code in enumerate([FINE, COARSE, COARSE])]
    done = command("bisect", "sage2", *builds, "--model", "tiny_models:sampler", *ONLY, *budget)
    assert (done.returncode, words in done.stdout) == (0, True), done.output
    assert f"The change is {Path.cwd() / 'b1'} " in done.stdout


def test_the_search_finds_the_layer_that_matters_and_the_settings_take_its_choice():
    model, budget = "tiny_models:one_layer_matters", "kernels.sage2.loss_budget = 0.005"
    Path("kernelwatch.toml").write_text(budget)
    done = command("check", "sage2", "--model", model, *ONLY, "--search", 20, "--html", "r.html")
    (choice,) = (line for line in done.stdout.splitlines() if line.startswith("keep_exact = "))
    assert (done.returncode, ast.literal_eval(choice.partition("= ")[2])) == (1, ["Net.blocks.3"])
    assert "first and last layers</text>" in Path("r.html").read_text()
    Path("kernelwatch.toml").write_text(f"{budget}\n[[models]]\nfunction = '{model}'\n{choice}")
    assert command("check", "sage2", *ONLY).returncode == 0


@given(
    st.integers(1, 40), st.integers(1, 25), st.integers(10, 60), st.floats(0.01, 1.2), st.randoms(use_true_random=False)
)
def test_a_search_keeps_to_its_passes_and_chooses_only_what_meets_the_budget(layers, steps, passes, share, random):
    harms = {
        Place(f"Net.blocks[{n}]", step): 0.01 + random.random() ** 4
        for n in range(min(layers, 200 // steps))
        for step in range(steps)
    }
    made = []

    def measure(is_kept):
        made.append(math.sqrt(sum(harm for place, harm in harms.items() if not is_kept(place))))
        return made[-1], 1

    unkept = measure(lambda place: False)
    found = search(dict.fromkeys(harms, 1), unkept, measure, passes, share * unkept[0], noise=0)
    assert found.passes == len(made) <= passes
    meeting = [each.exact_share for each in (*found.tried, *found.ends) if each.loss <= found.budget]
    assert (found.best.exact_share if found.best else None) == min(meeting, default=None)
    if found.best:
        assert measure(lambda place: any(map(place.matches, found.best.keep_exact)))[0] <= found.budget
        assert found.best.exact_share < 1


def test_a_judged_pass_keeps_no_tensor_from_step_to_step(monkeypatch):
    def attention(*qkv):
        alive.append(sum(type(each) is torch.Tensor for each in gc.get_objects()))
        return tiny_models.attend(*qkv)

    alive, settings = [], Settings(models=["tiny_models:counted"])
    monkeypatch.setattr(tiny_models, "counted", lambda: tiny_models.sampler(attention, (0.5,)), raising=False)
    (case,) = model_cases(settings, "sage2")
    model = ModelServer(settings, case, lambda: None).model
    gc.disable()
    try:
        (judged := Judged(Callee(Trial(case, torch.device("cpu")), sageattn, {}), None)).run(model)
    finally:
        gc.enable()
        model.close()
        torch.backends.mha.set_fastpath_enabled(True)
    assert (judged.swapped, alive[1]) == (4, alive[3])
