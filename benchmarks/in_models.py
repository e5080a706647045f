"""Kernels inside whole models: the verdicts, the search for calls to keep exact, and what judging costs.

    python benchmarks/in_models.py right MODEL [--kernel sage2] [--seeds 0 1 ...]
    python benchmarks/in_models.py bugs MODEL [--kernel sage2] [--bugs scale row nan later]
    python benchmarks/in_models.py search MODEL --budget 0.02 [--kernel sage2] [--passes 40]
    python benchmarks/in_models.py cost dinov2 [--function module:function] [--profile]

The models are `dinov2`, `smollm2` and `video`, from `tests/whole_models.py`. `MODEL_SIDE`, `MODEL_STEPS` and
`MODEL_DTYPE` change them, and `MODEL_SIDE=1540` gives DINOv2 12,101 tokens. A GPU runs the real kernels.
"""

import argparse
import cProfile
import json
import pstats
import resource
import statistics
import tempfile
import time
from fnmatch import fnmatchcase
from pathlib import Path
from pkgutil import resolve_name

from kernelwatch.measuring.follow_up import FollowUp
from kernelwatch.report.terminal import summary_text
from kernelwatch.run.on_demand import ChecksHere, Choices

TESTS = Path(__file__).absolute().parents[1] / "tests"
# Each model's attention layers in the order of their calls, and the step at which a late bug starts.
LAYERS = {
    "dinov2": ([f"encoder.layer.{n}.attention" for n in range(12)], 1),
    "smollm2": ([f"model.layers.{n}.self_attn" for n in range(30)], 2),
    "video": (
        [
            "refiner_blocks.0.attn",
            *(f".transformer_blocks.{n}.attn" for n in range(2)),
            *(f"single_transformer_blocks.{n}.attn" for n in range(4)),
        ],
        17,
    ),
}


def checked(options, seed=0, bug=None, keep_exact=(), budget=None, passes=0):
    lines = [
        f'models = [{{function = "{TESTS}/whole_models.py:{options.model}", keep_exact = {json.dumps(keep_exact)}}}]'
    ]
    lines += [f"[kernels.{options.kernel}]", f"seed = {seed}", f"loss_budget = {budget}" if budget else ""]
    impl = {f"{options.kernel}.attention": f"{TESTS}/impls/in_models.py:{options.kernel}_{bug}"} if bug else None
    with tempfile.TemporaryDirectory() as folder:
        (settings := Path(folder, "kernelwatch.toml")).write_text("\n".join(lines))
        choices = Choices(options.kernel, None, [f"{options.kernel}.attention/model/*"], impl, settings)
        report = ChecksHere(choices.plan_check()).run(follow_up=FollowUp(search=passes)).report
    return report, report.checks[0].cases[0]


def right(options):
    for seed in options.seeds:
        _, case = checked(options, seed)
        said = f"{options.model} {options.kernel} seed {seed}: {case.status} {case.message}"
        if case.status == "pass":
            run, (output,) = case.result.model, case.result.model.outputs.values()
            roundings = ", ".join(f"{each.error:.2%}" for each in output.roundings)
            said += f"{case.result.implementation.name}, {run.judged} calls, fell back {run.fell_back}, "
            said += f"loss {output.loss.error:.2%}, roundings {roundings}, noise {output.noise.error:.2%}, "
            said += f"calls {next(iter(case.result.errors.values())).value:.3%}"
        print(said)


def bugs(options):
    layers, late_step = LAYERS[options.model]
    places = {"scale": (0, 0), "row": (5, 0), "nan": (3, 0), "later": (2, late_step)}
    for bug in options.bugs:
        layer, step = places[bug]
        _, case = checked(options, options.seeds[0], f"{bug}_from_{step * len(layers) + layer}")
        is_placed = case.status == "fail" and fnmatchcase(case.result.failed_at, f"*{layers[layer]}*@{step}")
        print(
            f"{options.model} {options.kernel} {bug}: {'right' if is_placed else 'WRONG'}: {case.status} {case.message}"
        )


def search(options):
    report, case = checked(options, budget=options.budget, passes=options.passes)
    print(summary_text(report))
    if best := case.result.model.search.best:
        _, again = checked(options, keep_exact=best.keep_exact, budget=options.budget)
        print(f"With that choice, in a fresh process: {again.status}, loss {again.result.loss:.4%} {again.message}")


def cost(options):
    import torch

    from kernelwatch.plan.model_cases import model_cases
    from kernelwatch.settings import Settings
    from kernelwatch.worker.models.in_place import Judged
    from kernelwatch.worker.models.serving import ModelServer
    from kernelwatch.worker.models.swapping import Callee, Exact, Swap
    from kernelwatch.worker.trial import Trial

    settings = Settings(models=[f"{TESTS}/whole_models.py:{options.model}"])
    (case,) = model_cases(settings, options.kernel)
    trial = Trial(case, torch.device("cuda:0" if torch.cuda.is_available() else "cpu"))
    trial.options = settings.options(options.kernel)
    model, callee = ModelServer(settings, case, lambda: None).model, Callee(trial, resolve_name(options.function), {})

    def timed(swap):
        trial.synchronize()
        started = time.perf_counter()
        swap.run(model)
        trial.synchronize()
        assert swap.swapped or swap.kept
        assert not getattr(swap, "is_wrong", False), swap.gates
        return 1000 * (time.perf_counter() - started)

    for name, kind in (("exact", Exact), ("plain", Swap), ("judged", Judged)):
        if trial.on_gpu:
            torch.cuda.reset_peak_memory_stats()
        first, *later = (timed(kind(callee, None)) for _ in range(options.runs + 1))
        host, gpu = (
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10,
            torch.cuda.max_memory_allocated() / 2**20,
        )
        times = f"{statistics.median(later):.1f} ms" if later else "once"
        print(f"{name}: {times} (first {first:.0f} ms), peak {gpu:.0f} MiB on the GPU and {host:.0f} on the host")
    if options.profile:
        with cProfile.Profile() as profile:
            timed(Judged(callee, None))
        pstats.Stats(profile).sort_stats("cumulative").print_stats("kernelwatch", 32)
    for kind in (Swap, Judged) if options.profile and trial.on_gpu else ():
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            timed(kind(callee, None))
        launches = [each.device_time for each in profile.events() if each.device_type.name == "CUDA"]
        print(f"{kind.__name__}: {len(launches)} launches keep the GPU busy for {sum(launches) / 1000:.1f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("trial", choices=["right", "bugs", "search", "cost"])
    parser.add_argument("model", choices=LAYERS)
    parser.add_argument("--kernel", default="sage2")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(10))
    parser.add_argument("--bugs", nargs="+", default=["scale", "row", "nan", "later"])
    parser.add_argument("--budget", type=float)
    parser.add_argument("--passes", type=int, default=40)
    parser.add_argument("--function", default="sageattention:sageattn")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--profile", action="store_true")
    arguments = parser.parse_args()
    globals()[arguments.trial](arguments)
