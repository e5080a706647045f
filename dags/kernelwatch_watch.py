"""### Has upstream something new, and is it safe to take?

Looks at the package or git branch that each kernel's `watch` setting names. A new version is tried once by
**kernelwatch_bump**, and that run tells the alert channels what it found.

A task here is red only if it could not look or could not start that run.
There is no task until something is watched.
"""

from airflow.sdk import DAG

from kernelwatch_airflow.context import current_settings, schedule_of
from kernelwatch_airflow.flow import add_watches

settings = current_settings()

with DAG(
    "kernelwatch_watch",
    description="Tries each new upstream version of a kernel",
    doc_md=__doc__,
    schedule=schedule_of(settings.watch_schedule),
    catchup=False,
    max_active_runs=1,
    tags={"kernelwatch"},
) as dag:
    add_watches(settings)
