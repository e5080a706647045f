"""### Is this bump safe to merge?

Give a **kernel** and a **head** to check that build beside the current pin and time the two in turns, as
`kernelwatch compare` does. Or give an **image** to try another torch or CUDA against the baseline.

The settings list which sources and images may be named. These runs never enter the nightly's history.
"""

from airflow.sdk import DAG

from kernelwatch_airflow.context import current_settings
from kernelwatch_airflow.flow import add_tasks, bump_params

settings = current_settings()

with DAG(
    "kernelwatch_bump",
    description="Compares a proposed kernel build or image with the current one",
    doc_md=__doc__,
    schedule=None,
    params=bump_params(settings),
    tags={"kernelwatch"},
) as dag:
    add_tasks(settings, is_bump=True)
