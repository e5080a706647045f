import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from services import Minio

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# Set before any worker's fork server or subprocess starts, and so that no test looks for real credentials.
for name in [name for name in os.environ if name.startswith(("AWS_", "AIRFLOW", "KERNELWATCH_SETTINGS"))]:
    del os.environ[name]
os.environ |= {
    "PYTHONPATH": str(Path(__file__).parent),
    "CUDA_VISIBLE_DEVICES": "",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": Minio.USER,
    "AWS_SECRET_ACCESS_KEY": Minio.PASSWORD,
}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session", autouse=True)
def private_airflow_home(tmp_path_factory):
    """Importing Airflow writes to its home."""
    os.environ["AIRFLOW_HOME"] = str(tmp_path_factory.mktemp("airflow-home"))


def program(name):
    """A missing program skips its tests on a developer's machine, and fails them in CI."""
    if path := shutil.which(name):
        return path
    return (pytest.fail if os.environ.get("KERNELWATCH_TEST_NO_SKIPS") else pytest.skip)(f"{name} is not on the PATH")


@pytest.fixture(scope="session")
def chromium():
    return program("chromium")


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with Minio(program("minio"), tmp_path_factory.mktemp("minio")) as server:
        yield server
