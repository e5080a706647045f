"""The real kernels inside a model."""

import pytest

import kernelwatch

pytestmark = pytest.mark.gpu


def checked(kernel, model, function=None):
    pytest.importorskip({"sage2": "sageattention", "sol": "sol_kernel"}[kernel])
    op = f"{kernel}.attention"
    impl = {op: f"impls.in_models:{kernel}_{function}"} if function else None
    ((_, case),) = kernelwatch.check(
        kernel, models=[f"tiny_models:{model}"], cases=[f"{op}/model/*"], impl=impl
    ).cases()
    return case


@pytest.mark.parametrize(
    ("kernel", "model"),
    [("sol", "padded"), *(("sage2", each) for each in ("padded", "packed", "nested", "long", "with_its_own_settings"))],
)
def test_a_right_kernel_is_green_and_timed_beside_the_exact_pass(kernel, model):
    case = checked(kernel, model)
    assert (case.status, case.result.stood_in, case.result.model.fell_back) == ("pass", False, {}), case.message
    assert case.result.loss < 0.5
    for timing in (case.result.timing, case.result.peers["exact"]):
        assert (timing.method, timing.peak_bytes > 0) == ("model-1", True)
        assert timing.median_ms < timing.host_ms


def test_a_model_that_was_left_on_the_cpu_is_not_the_kernels_fault():
    case = checked("sage2", "on_the_cpu")
    assert (case.status, "its tensors are on cpu" in case.message) == ("error", True)


def test_one_wrong_row_of_a_large_call_is_found():
    assert checked("sage2", "long", "row_from_1").result.failed_at == "Net.blocks.1@0"
