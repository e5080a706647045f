"""### Did any kernel get wrong or slower?

Checks each kernel on each target, reaches one verdict and publishes a report. A check's cell is red exactly
when that kernel is, and the run is red unless the verdict is green.

On a red run, open the **gate** task and follow its **Report** link. **Kernels**, in the side bar,
shows earlier runs and each case's trend.
"""

from airflow.sdk import DAG

from kernelwatch_airflow.context import current_settings, schedule_of
from kernelwatch_airflow.flow import add_tasks, nightly_params

settings = current_settings()

with DAG(
    "kernelwatch_nightly",
    description="Nightly regression tests of the GPU kernels",
    doc_md=__doc__,
    schedule=schedule_of(settings.schedule),
    catchup=False,
    params=nightly_params(settings),
    tags={"kernelwatch"},
) as dag:
    add_tasks(settings)
