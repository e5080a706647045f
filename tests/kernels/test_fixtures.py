import json
import shutil

import pytest
import torch

from kernelwatch.kernels.sage2 import portable
from kernelwatch.kernels.sage2.fixture_files import INPUT_NAMES, read_fixtures
from kernelwatch.kernels.sage2.fixtures import Capture
from kernelwatch.kernels.sage2.specs import FixtureSpec
from kernelwatch.ops import Case
from kernelwatch.sources import file_sha256
from kernelwatch.worker.trial import Trial
from services import REPOSITORY, kernelwatch

H100 = REPOSITORY / "tests/data/sage2-fixtures-h100"


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(H100, tmp_path / "copy")


def test_without_a_gpu_the_hashes_verify_and_the_replay_is_not_run():
    done = kernelwatch("fixtures", "verify", H100)
    assert (done.returncode, done.output) == (
        3,
        "hashes and stored output: ok\nbit-for-bit replay: not run: needs a GPU\n",
    )


def test_one_changed_byte_is_refused_by_name(copy):
    data = bytearray((copy / "k_int8.pt").read_bytes())
    data[9000] ^= 1
    (copy / "k_int8.pt").write_bytes(data)
    done = kernelwatch("fixtures", "verify", copy)
    assert done.returncode == 1
    assert "k_int8.pt does not have the manifest's file_sha256" in done.stdout


class Payload:
    def __reduce__(self):
        return open, ("ran", "w")


def test_a_file_is_never_unpickled_as_code(copy, tmp_path):
    torch.save({"tensor": Payload()}, copy / "q_bf16.pt")
    manifest = json.loads((copy / "manifest.json").read_text())
    manifest["tensors"]["q_bf16"]["file_sha256"] = file_sha256(copy / "q_bf16.pt")
    (copy / "manifest.json").write_text(json.dumps(manifest))
    assert read_fixtures(copy)[1] == ["q_bf16.pt does not hold just a tensor"]
    assert not (tmp_path / "ran").exists()


def test_the_portable_prepare_v_gives_what_the_h100_gave():
    tensors = read_fixtures(H100)[0]
    fp8, scale = portable.prepare_v(tensors["v_bf16"])
    assert torch.allclose(scale, tensors["v_scale_fp32"], rtol=1e-6, atol=0)
    # Only exact ties may go the other way, under the GPU's approximate division.
    assert (fp8.float() != tensors["v_fp8_e4m3"].float()).float().mean() < 0.005


@pytest.mark.parametrize("factor", [1, 1.2])
def test_capture_writes_only_what_the_oracle_accepts(tmp_path, factor):
    tensors = read_fixtures(H100)[0]
    inputs = {name: tensors.pop(name) for name in INPUT_NAMES}
    tensors["public_output_bf16"] *= factor
    trial = Trial(Case("slot", "name", "", FixtureSpec(str(tmp_path / "new")), 73021), torch.device("cpu"))
    Capture(trial, lambda given: tensors).judge(inputs, tensors)
    assert trial.passed == (tmp_path / "new").exists() == (factor == 1)
    if trial.passed:
        ours, theirs = (json.loads((folder / "manifest.json").read_text()) for folder in (tmp_path / "new", H100))
        assert ours.keys() == theirs.keys()
        assert {name: entry["tensor_sha256"] for name, entry in ours["tensors"].items()} == {
            name: entry["tensor_sha256"] for name, entry in theirs["tensors"].items()
        }
        assert read_fixtures(tmp_path / "new")[1] == []
