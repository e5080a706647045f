"""### Is there a call that a kernel gets wrong, and no case makes?

Searches each kernel's contracts, as `kernelwatch hunt` does. A finding that is not a known failure makes this run
red, and its `repro.py` is put in the store. The nightly, its history and its alerts are not affected.
"""

from airflow.sdk import DAG

from kernelwatch_airflow.context import current_settings, schedule_of
from kernelwatch_airflow.flow import add_tasks, hunt_params

settings = current_settings()

with DAG(
    "kernelwatch_hunt",
    description="A weekly search for bugs that no case lists",
    doc_md=__doc__,
    schedule=schedule_of(settings.hunt_schedule),
    catchup=False,
    params=hunt_params(settings),
    tags={"kernelwatch"},
) as dag:
    add_tasks(settings, is_hunt=True)
