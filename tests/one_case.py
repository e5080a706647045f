"""Runs one case at whatever size its settings give it."""

from kernelwatch.measuring.preflight import require_inputs
from kernelwatch.measuring.worker import Worker
from kernelwatch.plan import all_cases
from kernelwatch.plan.messages import CaseRequest, Job
from kernelwatch.results import Profile
from kernelwatch.settings import Settings


def run(case_id, timed=False, **options):
    kernel = case_id.partition(".")[0]
    settings = Settings(kernels={kernel: options})
    require_inputs(settings, [kernel])
    (case,) = (case for case in all_cases(settings, kernel) if case.id == case_id)
    with Worker(Job(kernel, Profile.QUICK, settings)) as worker:
        return worker.run(CaseRequest(case.variant(case.name, full_size=False), timed))
