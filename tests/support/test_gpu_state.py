"""Which card is inspected, and what is read from it, on a made-up machine whose NVML and CUDA disagree on the order."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from kernelwatch.measuring.preflight import gpu_problems
from kernelwatch.settings.targets import Target
from kernelwatch.support import gpu
from kernelwatch.support.cuda_device import NoGpuError
from services import process

MIB = 2**20
# A UUID here is one byte, sixteen times. CUDA puts the fast card first; the slice is its device 2.
LIBCUDA = r"""
#include <stdlib.h>
#include <string.h>
static int first = -1;
int cuInit(unsigned flags) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (getenv("FAKE_CRASH")) abort();
    first = visible ? atoi(visible) : 0;
    return first > 3 ? 100 : 0;
}
int cuDeviceGet(int *device, int ordinal) { *device = first + ordinal; return first < 0 ? 3 : 0; }
int cuDeviceGetUuid_v2(char *uuid, int device) { memset(uuid, "\xbb\xaa\xcc\xdd"[device], 16); return 0; }
int cuGetErrorString(int status, const char **text) { *text = "no CUDA-capable device is detected"; return 0; }
"""


def uuid_of(letter):
    return "-".join(letter * count for count in (8, 4, 4, 4, 12))


def card(name, uuid, used_mib=0, **answers):
    memory = SimpleNamespace(total=80_000 * MIB, used=used_mib * MIB, free=(80_000 - used_mib) * MIB)
    return {"Name": name, "UUID": uuid, "MemoryInfo": memory, "ComputeRunningProcesses": [], **answers}


class Nvml:
    """A device is a table of what it answers."""

    class NVMLError(Exception):
        pass

    nvmlMemory_v2 = NVML_MEMORY_ERROR_TYPE_UNCORRECTED = NVML_VOLATILE_ECC = NVML_CLOCK_SM = NVML_CLOCK_MEM = 0

    def __init__(self):
        self.slow = card("NVIDIA T400", f"GPU-{uuid_of('a')}", CudaComputeCapability=(7, 5), ClockInfo=400)
        self.fast = card("NVIDIA H100", f"GPU-{uuid_of('b')}", CudaComputeCapability=(9, 0), ClockInfo=1980)
        self.parent = card("NVIDIA A100", f"GPU-{uuid_of('e')}", 30_000, ComputeRunningProcesses=["a neighbour"])
        self.parent |= {"CudaComputeCapability": (8, 0), "TotalEccErrors": 2, "ClockInfo": 1410}
        self.slice = card("NVIDIA A100 MIG 1g.10gb", f"MIG-{uuid_of('c')}", 13)
        self.slice["DeviceHandleFromMigDeviceHandle"] = self.parent
        self.nvmlInit = lambda: None
        self.nvmlSystemGetDriverVersion, self.nvmlSystemGetCudaDriverVersion = lambda: "570.1", lambda: 12080

    def nvmlDeviceGetHandleByUUID(self, uuid):
        return self._answer({each["UUID"]: each for each in (self.slow, self.fast, self.parent, self.slice)}, uuid)

    def __getattr__(self, name):
        return lambda device, *_, **__: self._answer(device, name.removeprefix("nvmlDeviceGet"))

    def _answer(self, table, question):
        if question not in table:
            raise self.NVMLError(question)
        return table[question]


@pytest.fixture(scope="session")
def libcuda(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", folder / "libcuda.so.1", "-xc", "-"]
    subprocess.run(command, input=LIBCUDA.encode(), check=True)
    return folder


@pytest.fixture
def nvml(libcuda, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(libcuda), prepend=os.pathsep)
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "made up")  # Or a real CUDA that a test has started would be asked.
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setitem(sys.modules, "pynvml", fake := Nvml())
    gpu._open.cache_clear()
    yield fake
    gpu._open.cache_clear()


def test_the_card_is_the_one_that_cuda_calls_0_and_follows_the_variable(nvml, monkeypatch):
    state = gpu.read_gpu()
    assert (state.model, state.architecture, state.uuid) == ("NVIDIA H100", "sm_90", nvml.fast["UUID"])
    assert (state.cuda, gpu.read_clocks().sm_mhz) == ("12.8", 1980)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert (gpu.read_gpu().model, gpu.read_clocks().sm_mhz) == ("NVIDIA T400", 400)


def test_a_slice_has_its_own_name_and_memory_and_the_rest_from_its_parent(nvml, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2")
    state = gpu.read_gpu()
    assert (state.model, state.uuid, state.used_bytes) == ("NVIDIA A100 MIG 1g.10gb", nvml.slice["UUID"], 13 * MIB)
    assert (state.architecture, gpu.read_clocks().sm_mhz) == ("sm_80", 1410)
    assert [problem.cause for problem in gpu_problems(state, Target())] == ["gpu_ecc"]
    for question in ("Name", "MemoryInfo", "ComputeRunningProcesses"):
        del nvml.slice[question]
    state = gpu.read_gpu()
    assert (state.model, state.free_bytes, state.processes) == ("NVIDIA A100 MIG", None, None)


@pytest.mark.parametrize(
    ("variable", "value", "why"),
    [
        ("CUDA_VISIBLE_DEVICES", "", "is empty"),
        ("CUDA_VISIBLE_DEVICES", "7", "no CUDA-capable device is detected"),
        ("CUDA_VISIBLE_DEVICES", "3", "NVML does not know"),
        ("FAKE_CRASH", "1", "crashed"),
    ],
)
def test_no_other_card_is_described_in_place_of_a_missing_one(nvml, monkeypatch, variable, value, why):
    monkeypatch.setenv(variable, value)
    assert (gpu.read_gpu(), gpu.read_clocks()) == (None, gpu.Clocks())
    with pytest.raises(NoGpuError, match=why):
        gpu.require_gpu()
    monkeypatch.delenv(variable)
    assert gpu.read_gpu().model == "NVIDIA H100"


def test_cuda_is_never_started_here_and_is_asked_here_once_it_has_been(nvml):
    script = """
import ctypes, os
from kernelwatch.support.cuda_device import first_device_uuid
driver = ctypes.CDLL("libcuda.so.1")
print(first_device_uuid(), driver.cuDeviceGet(ctypes.byref(ctypes.c_int()), 0))
driver.cuInit(0)
os.environ["FAKE_CRASH"] = "in any other process"
print(first_device_uuid())
del os.environ["FAKE_CRASH"]
os.environ["CUDA_VISIBLE_DEVICES"] = "1"
print(first_device_uuid())
"""
    done = process(sys.executable, "-c", script)
    assert done.stdout.split() == [uuid_of("b"), "3", uuid_of("b"), uuid_of("a")], done.output


def test_a_card_with_unified_memory_is_held_to_what_the_host_has_free(nvml, monkeypatch, tmp_path):
    def problems(gib):
        return [str(problem) for problem in gpu_problems(gpu.read_gpu(), Target(min_free_gib=gib))]

    del nvml.fast["MemoryInfo"]
    assert (problems(0), problems(1)) == ([], ["gpu_memory: the driver does not say what is free, 1 GiB needed"])
    nvml.fast |= {"Name": "NVIDIA GB10", "CudaComputeCapability": (12, 1)}
    assert gpu.read_gpu().total_bytes == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    (tmp_path / "meminfo").write_text(f"MemTotal: {120 << 20} kB\nMemFree: 5 kB\nMemAvailable: {30 << 20} kB\n")
    monkeypatch.setattr(gpu, "_HOST_MEMORY", tmp_path / "meminfo")
    assert (problems(29), problems(40)) == ([], ["gpu_memory: 30.0 GiB free, 40 needed"])


def holding(*mebibytes):
    return [SimpleNamespace(pid=pid, usedGpuMemory=size and size * MIB) for pid, size in enumerate(mebibytes)]


@pytest.mark.parametrize(
    ("used_mib", "drawing", "computing", "has_display", "percent", "is_busy"),
    [
        pytest.param(3100, holding(2500, 500), [], True, 30, False, id="a desktop"),
        pytest.param(900, holding(850), [], False, 0, False, id="drawing with no display"),
        pytest.param(3100, holding(2500, 500), holding(50), True, 0, True, id="a desktop and a computation"),
        pytest.param(3100, holding(1500) * 2, [], False, 0, True, id="listed twice beside an unlisted computation"),
        pytest.param(900, [], [], False, 0, True, id="an unlisted computation"),
        pytest.param(900, [], [], True, 3, False, id="an unlisted desktop"),
        pytest.param(900, holding(None), [], True, 3, False, id="a desktop of unknown size"),
        pytest.param(900, [], [], True, 90, True, id="an unlisted desktop and computation"),
        pytest.param(9000, [], [], True, 0, True, id="an unlisted desktop and a model at rest"),
    ],
)
def test_only_computing_makes_a_card_busy(nvml, used_mib, drawing, computing, has_display, percent, is_busy):
    nvml.fast |= card("NVIDIA H100", nvml.fast["UUID"], used_mib, ComputeRunningProcesses=computing)
    nvml.fast |= {"GraphicsRunningProcesses": drawing, "DisplayActive": has_display}
    nvml.fast["UtilizationRates"] = SimpleNamespace(gpu=percent)
    assert [problem.cause for problem in gpu_problems(gpu.read_gpu(), Target())] == ["gpu_busy"] * is_busy
