"""What each side of a comparison runs: a build of the kernel, in an environment."""

import sys
from dataclasses import replace
from pathlib import Path

from kernelwatch.measuring.suite import install_sources
from kernelwatch.plan import Plan
from kernelwatch.plan.messages import Job
from kernelwatch.sources import Source, install
from kernelwatch.sources.python import Python, lend_kernelwatch


def job_for(plan: Plan, kernel: str, source: str | None, scratch: Path, python: Python | None = None) -> Job:
    sources = install_sources(plan.settings, kernel, source, scratch, python)
    return Job(kernel, plan.profile, plan.settings, sources, comparing=True, is_about_source=True, python=python)


def side_job(plan: Plan, kernel: str, source: str | None, executable: str | None, scratch: Path) -> Job:
    """If one side needs an environment of its own, both are started that way, so that nothing else differs."""
    bump, pin = plan.proposed, plan.settings.options(kernel).source
    if not (bump.head_python or bump.is_shared):
        return job_for(plan, kernel, source, scratch)
    python = Python(executable or sys.executable, (scratch / "lent",))
    lend_kernelwatch(python.executable, scratch / "lent")
    if not bump.is_of_environments:
        return job_for(plan, kernel, source, scratch, python)
    shared = None
    if source:
        shared = install(Source.parse(source, Path.cwd()), scratch / "shared", plan.settings.open_store, python)
        python = Python(python.executable, (*python.first, shared.folder), source)
    job = job_for(plan, kernel, pin, scratch / "pins", python)
    kept = {name: each for name, each in job.sources.items() if not (shared and shared.modules & each.modules)}
    return replace(job, sources=kept, shared=shared, is_about_source=False)
