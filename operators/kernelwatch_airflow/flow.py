"""The tasks of a run, and the forms that start one."""

from typing import Any

from airflow.sdk import Asset, BaseOperator, Param, TaskGroup
from airflow.sdk.definitions.param import ParamsDict

from kernelwatch.plan.model import ALL_KERNELS
from kernelwatch.plan.params import BUMP_PLANNER, HUNT_PLANNER, NIGHTLY_PLANNER
from kernelwatch.results import Profile
from kernelwatch.settings import Settings
from kernelwatch_airflow.operators.local import LocalKernelOperator
from kernelwatch_airflow.operators.steps import AggregateOperator, GateOperator, PlanOperator, PublishOperator

NIGHTLY_REPORT = Asset("kernelwatch_nightly_report")
BUMP_REPORT = Asset("kernelwatch_bump_report")
HUNT_REPORT = Asset("kernelwatch_hunt_report")


def add_tasks(settings: Settings, *, is_bump: bool = False, is_hunt: bool = False) -> None:
    """plan -> one check a kernel and target -> aggregate -> publish -> gate, in the current DAG."""
    planner, asset = (BUMP_PLANNER, BUMP_REPORT) if is_bump else (NIGHTLY_PLANNER, NIGHTLY_REPORT)
    if is_hunt:
        planner, asset = HUNT_PLANNER, HUNT_REPORT
    common = _common_arguments(settings)
    plan = PlanOperator(task_id="plan", planner=planner, **common)
    with TaskGroup("check", tooltip="One task a kernel and target") as checks:
        for kernel in settings.enabled_kernels:
            for name, target in settings.targets.items():
                if target.runs(kernel):
                    _check(settings, kernel, name)
    aggregate = AggregateOperator(task_id="aggregate", planner=planner, **common)
    publish = PublishOperator(task_id="publish", asset=asset, **common)
    plan >> checks >> aggregate >> publish >> GateOperator(task_id="gate", **common)


def add_watches(settings: Settings) -> None:
    """One task a watched kernel, in the current DAG."""
    for kernel in settings.watched_kernels:
        from kernelwatch_airflow.operators.watch import WatchOperator  # Its base is slow to import.

        WatchOperator(task_id=kernel, kernel=kernel, **_common_arguments(settings))


def _common_arguments(settings: Settings) -> dict[str, Any]:
    return {"settings": settings, "retries": 0}  # Each task waits out an outage of the store by itself.


def _check(settings: Settings, kernel: str, target: str) -> BaseOperator:
    arguments: dict[str, Any] = {
        "task_id": f"{kernel}.{target}",
        "settings": settings,
        "kernel": kernel,
        "target": target,
        "pool": settings.targets[target].pool,
        "doc_md": f"Checks `{kernel}` on `{target}`, and is red exactly when that check is. The Report link says why.",
    }
    if queue := settings.targets[target].queue:
        arguments["queue"] = queue
    if settings.targets[target].pod is None:
        return LocalKernelOperator(retries=0, **arguments)
    from kernelwatch_airflow.operators.pod import GpuKernelPodOperator  # Kubernetes' client is slow to import.

    return GpuKernelPodOperator(**arguments)


def _optional_text(title: str, description: str) -> Param:
    return Param(None, type=["null", "string"], title=title, description=description)


def _selection(settings: Settings) -> dict[str, Param]:
    return {
        "profile": Param(
            settings.default_profile.value,
            type="string",
            enum=[profile.value for profile in Profile],
            title="Profile",
            description="quick runs small shapes on whatever is there; nightly runs everything on a GPU.",
        ),
        "case_filter": _optional_text("Case filter", "Globs on case ids, separated by commas, such as */values/*."),
    }


def _kernels(settings: Settings) -> Param:
    names = settings.enabled_kernels
    return Param(
        names,
        type="array",
        items={"type": "string", "enum": names},
        minItems=1,
        examples=names,
        title="Kernels",
        description="The tasks of the others are skipped.",
    )


def nightly_params(settings: Settings) -> ParamsDict:
    return ParamsDict({"kernels": _kernels(settings), **_selection(settings)})


def hunt_params(settings: Settings) -> ParamsDict:
    seconds = Param(settings.hunt.seconds, type="integer", minimum=1, title="Seconds", description="For each kernel.")
    seed = Param(None, type=["null", "integer"], title="Seed", description="Empty means a new one.")
    profile = _selection(settings)["profile"]
    return ParamsDict({"kernels": _kernels(settings), "profile": profile, "seconds": seconds, "seed": seed})


def bump_params(settings: Settings) -> ParamsDict:
    kernel = Param(
        ALL_KERNELS,
        type="string",
        enum=[ALL_KERNELS, *settings.enabled_kernels],
        title="Kernel",
        description="With one kernel, a head is a build of it. With all, it is a package that they share.",
    )
    return ParamsDict(
        {
            "kernel": kernel,
            "head": _optional_text("Head", "The proposed build. It must match bump.allowed_sources in the settings."),
            "base": _optional_text("Base", "The build to compare it with. Empty means the current pin."),
            "head_python": _optional_text(
                "Head's Python", "Of another environment. It must match bump.allowed_sources."
            ),
            "base_python": _optional_text("Base's Python", "Empty means the one that Airflow runs in."),
            "image": _optional_text("Image", "Another check image. It must match bump.allowed_images."),
            **_selection(settings),
        }
    )
