"""The `kernelwatch` command."""

import signal
import sys
import traceback

import typer

from kernelwatch.cli import (
    add,
    airflow,
    alerts,
    baseline,
    bump,
    check,
    fixtures,
    history,
    hunt,
    known,
    ownership,
    prune,
    report,
    setup,
    workload,
)
from kernelwatch.support.errors import Exit, KernelwatchError, is_the_disks_fault
from kernelwatch.support.redaction import redact
from kernelwatch.support.version import __version__

app = typer.Typer(
    help="Regression testing for GPU kernels. Exit status: 0 green, 1 regression, 2 bad usage, 3 could not tell.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    *(airflow.run, check.check, check.cases, hunt.hunt, bump.compare, bump.bisect, report.report, report.status),
    *(history.history, airflow.serve, airflow.ui, setup.init, setup.doctor, alerts.test_alert, setup.install),
    *(ownership.adopt, add.add, known.known, prune.prune),
):
    app.command()(command)
app.command(context_settings={"allow_interspersed_args": False})(workload.capture)
app.add_typer(workload.app, name="workload")
app.add_typer(baseline.app, name="baseline")
app.add_typer(fixtures.app, name="fixtures")


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(version: bool = typer.Option(False, "--version", callback=_print_version, is_eager=True)) -> None:
    pass


def _stop(number: int, frame: object) -> None:
    """Unwinding stops the workers, writes the reports and removes the scratch folders. `timeout` signals twice."""
    signal.signal(number, lambda number, frame: None)
    sys.exit(Exit.COULD_NOT_TELL)


def main() -> None:
    signal.signal(signal.SIGTERM, _stop)
    execute(sys.argv[1:])


def execute(arguments: list[str]) -> None:
    """Ends by raising `SystemExit`, with the command's exit status."""
    try:
        app(arguments, prog_name="kernelwatch")
    except KernelwatchError as error:
        print(redact(f"kernelwatch: {error}"), file=sys.stderr)
        sys.exit(error.exit_status)
    except Exception as error:
        # Python's own status would be 1, which here means a regression.
        is_the_disk = isinstance(error, OSError) and is_the_disks_fault(error)
        print(redact(f"kernelwatch: {error}" if is_the_disk else traceback.format_exc()), file=sys.stderr)
        sys.exit(Exit.COULD_NOT_TELL)
