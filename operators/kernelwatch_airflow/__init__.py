"""kernelwatch's Airflow provider: how checks are launched, and how their reports are shown."""

from pathlib import Path
from typing import Any

from kernelwatch.support.version import __version__


def dags_folder() -> Path:
    """A wheel carries the DAG files inside this package; a checkout has them at its top."""
    packaged = Path(__file__).parent / "dags"
    return packaged if packaged.is_dir() else Path(__file__).parents[2] / "dags"


def get_provider_info() -> dict[str, Any]:
    return {
        "package-name": "kernelwatch",
        "name": "kernelwatch",
        "description": "Regression testing for GPU kernels",
        "versions": [__version__],
        "extra-links": ["kernelwatch_airflow.links.ReportLink"],
    }
