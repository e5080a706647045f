import gc
import multiprocessing.forkserver
import os
import shutil
import sys
from importlib import import_module
from pathlib import Path

import pytest
from hypothesis import settings

from kernelwatch.ops import registry
from kernelwatch.ops.registry import all_kernels
from kernelwatch.store import open_store
from made_up import Nights, days_ago
from services import Minio

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# Set before any worker's fork server or subprocess starts, and so that no test looks for real credentials.
for name in [name for name in os.environ if name.startswith(("AWS_", "AIRFLOW", "KERNELWATCH_SETTINGS"))]:
    del os.environ[name]
os.environ |= {
    "PYTHONPATH": str(Path(__file__).parent),
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": Minio.USER,
    "AWS_SECRET_ACCESS_KEY": Minio.PASSWORD,
    "OMP_WAIT_POLICY": "PASSIVE",  # A thread that spins takes its core from another test.
    "OPENBLAS_THREAD_TIMEOUT": "4",
}
gc.set_threshold(100_000)  # This process holds torch and Airflow, and each collection walks all of both.


_VISIBLE_GPUS = os.environ.get("CUDA_VISIBLE_DEVICES", "0")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Only the tests marked `gpu` see one, so that the others give the same results on every machine."""
    on_gpu = [item for item in items if item.get_closest_marker("gpu")]
    if on_gpu and not import_module("torch").cuda.is_available():
        for item in on_gpu:
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))
        on_gpu = []
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    if len(items) > 100 and not on_gpu:
        _warm_the_fork_server()
    items.sort(key=lambda item: not item.get_closest_marker("slow"))


def _warm_the_fork_server():
    """comfy-kitchen and compiled calls import torch's compiler, which would cost each of a hundred workers seconds."""
    multiprocessing.set_forkserver_preload(["kernelwatch.worker.serve", "torch._dynamo.backends.debugging"])
    multiprocessing.forkserver.ensure_running()


@pytest.fixture(autouse=True)
def gpu_shown_to_its_tests(request, monkeypatch):
    if request.node.get_closest_marker("gpu"):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", _VISIBLE_GPUS)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session", autouse=True)
def private_airflow_home(tmp_path_factory):
    """Importing Airflow writes to its home."""
    os.environ["AIRFLOW_HOME"] = str(tmp_path_factory.mktemp("airflow-home"))


@pytest.fixture
def own_example_kernel(monkeypatch):
    """Every copy of the example has one module name, so no test may leave its copy imported or listed."""
    monkeypatch.setattr(registry, "_from_folders", {})
    all_kernels.cache_clear()
    yield
    all_kernels.cache_clear()
    for name in [name for name in sys.modules if "_checks" in name.partition(".")[0]]:
        del sys.modules[name]


@pytest.fixture
def nights(tmp_path):
    return Nights(open_store(str(tmp_path / "store")))


@pytest.fixture
def recent(tmp_path):
    """`recent(n)` makes the last of n nights a few hours old, in the store that the settings file names."""
    off = "".join(f"kernels.{name}.enabled = false\n" for name in ("flashkda", "sol", "nvfp4"))
    (tmp_path / "kernelwatch.toml").write_text(f"store = 'store'\n{off}")
    return lambda count, **settings: Nights(open_store(str(tmp_path / "store")), days_ago(count), **settings)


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
