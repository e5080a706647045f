"""Up to release 0.2 a plan did not say which installation made it, so its settings must tell."""

from pathlib import Path

from kernelwatch.plan import Plan
from kernelwatch.settings import Settings
from kernelwatch.settings.installation import Installation
from kernelwatch.settings.loading import DEFAULT_FILE


def other_settings_file(plan: Plan, installation: Installation, settings: Settings) -> str | None:
    """The plan's, if that shows it to be someone else's."""
    placed = {"store", "airflow_home", "overrides"}
    if plan.settings.model_dump(exclude=placed) == settings.model_dump(exclude=placed):
        return None
    beside_its_home = Path(plan.settings.airflow_home).parent.parent / DEFAULT_FILE
    file = plan.settings_file or (str(beside_its_home) if beside_its_home.is_file() else None)
    return None if file in installation.paths else file
