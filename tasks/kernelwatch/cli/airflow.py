"""`run`, `serve` and `ui`."""

import json
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.archive.notices import open_notices
from kernelwatch.archive.reports import read_report
from kernelwatch.archive.run_folder import RunFolder
from kernelwatch.cli import common
from kernelwatch.cli.keeper import keeper
from kernelwatch.measuring.preflight import require_inputs
from kernelwatch.plan import Plan, make_plan
from kernelwatch.settings import Settings
from kernelwatch.settings.overrides import load_with
from kernelwatch.support.errors import Exit, KernelwatchError, StoreError, StoreRefusedError
from kernelwatch.support.turns import say_if_gpu_is_taken

Port = Annotated[int, typer.Option(min=1, max=65535)]
_POLL_SECONDS = 0.5


def run(
    profile: common.ProfileName = None,
    store: common.StoreUri = None,
    kernel: Annotated[list[str] | None, typer.Option(help="Only this kernel. Repeatable.")] = None,
    case: common.CaseGlobs = None,
    impl: common.Impls = None,
    no_known_failures: common.NoKnownFailures = False,
    settings_file: common.SettingsFile = None,
    workload: common.Workloads = None,
    model: common.Models = None,
    assignment: common.Assignments = None,
) -> None:
    """Run the nightly DAG once, on an embedded Airflow."""
    settings = load_with(
        settings_file,
        store=store,
        impl=common.functions_by_slot(impl),
        no_known_failures=no_known_failures,
        workloads=workload or (),
        assignments=assignment or (),
        models=model or (),
    )
    for name in kernel or ():
        settings.options(name)
        settings = settings.with_options(name, enabled=True)
    with common.waiting_for_store():
        plan = make_plan(settings, kernels=kernel or (), profile=profile, case_filter=common.joined(case))
        if not all(target.pod for target in settings.targets.values()):
            require_inputs(settings, {check.kernel for check in plan.checks})
        opened = settings.open_store()
    if settings.store_conn_id:  # The tasks write through it, and this command only follows them.
        opened.names("runs", 1)
    else:
        opened.require_writable()
    params = {"kernels": kernel or settings.enabled_kernels, "profile": plan.profile, "case_filter": plan.case_filter}

    print("Starting Airflow", file=sys.stderr)
    say_if_gpu_is_taken(lambda text: print(text, file=sys.stderr))
    with keeper("run", settings, settings_file, params=params) as process:
        assert process.stdout
        if not (first_line := process.stdout.readline()):  # The keeper has said why.
            raise typer.Exit(Exit.USAGE if process.wait() == Exit.USAGE else Exit.COULD_NOT_TELL)
        name, logs = json.loads(first_line)
        folder = RunFolder(opened, name)
        try:
            _follow(process, folder, plan)
        except KeyboardInterrupt:
            print(f"Interrupted. `kernelwatch report --run {name}` will show what had finished.", file=sys.stderr)
            raise
    if (revision := folder.latest_report()) is None:
        raise KernelwatchError(f"the run ended with no report; Airflow's logs are in {logs}")
    report = read_report(opened, revision)
    if process.returncode and not report.verdict.exit_status:
        raise KernelwatchError(f"the checks passed, but the DAG run failed; Airflow's logs are in {logs}")
    common.finish(report, *open_notices(opened, settings), f"Report: {opened.locate(f'{revision}/report.html')}")


def serve(port: Port = 8080, store: common.StoreUri = None, settings_file: common.SettingsFile = None) -> None:
    """Keep the embedded Airflow open, and fire its schedule. Listens on loopback only."""
    settings = common.settings_from(settings_file, store)
    try:
        if not settings.store_conn_id:  # Only Airflow can read a connection.
            settings.open_store().require_writable()
    except StoreRefusedError:
        raise
    except StoreError as error:  # After a reboot, the network may come later.
        common.say(f"Nights need the store, and {error}")
    _stay_open("serve", settings, settings_file, port, store)


def ui(port: Port = 8080, store: common.StoreUri = None, settings_file: common.SettingsFile = None) -> None:
    """Open the embedded Airflow with no schedule, to see runs or start one. Listens on loopback only."""
    _stay_open("ui", common.settings_from(settings_file, store), settings_file, port, store)


def _stay_open(command: str, settings: Settings, file: Path | None, port: int, store: str | None) -> None:
    """Being told to stop is how these commands end, and no failure."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    status: int = Exit.GREEN
    with (
        suppress(KeyboardInterrupt),
        keeper(command, settings, file, port=port, store=store and settings.store) as process,
    ):
        status = process.wait()
    raise typer.Exit(status if status in (Exit.GREEN, Exit.USAGE) else Exit.COULD_NOT_TELL)


def _follow(process: "subprocess.Popen[bytes]", folder: RunFolder, plan: Plan) -> None:
    """Progress is read from the store, as results are."""
    with common.progress_bars() as bars:
        tasks = [bars.add_task(f"{c.kernel} on {c.target}", total=len(c.cases), start=False) for c in plan.checks]
        seen = [0] * len(tasks)
        while process.poll() is None:
            time.sleep(_POLL_SECONDS)
            for index, check in enumerate(plan.checks):
                with suppress(KernelwatchError):
                    for attempt in folder.attempts(check.kernel, check.target)[:1]:
                        fresh = attempt.read_progress(skip=seen[index])
                        if fresh and not seen[index] and bars.disable:
                            print(f"Checking {check.kernel} on {check.target}", file=sys.stderr)
                        seen[index] += len(fresh)
                        bars.start_task(tasks[index])
                        bars.advance(tasks[index], sum(len(progress.cases) for progress in fresh))
