import os

import pytest

from kernelwatch.judging.model import Report
from kernelwatch.sources import file_sha256
from services import REPOSITORY, kernelwatch

CASES = "nvfp4.quantize/values/*"


@pytest.fixture(scope="module")
def wheels(deployment):
    """Two real releases, which `make test-cluster` downloads first since the cluster may have no way out."""
    allowed = {
        "allowed_sources": ["store:wheels/*.whl#sha256=*"],
        "allowed_images": [os.environ["KERNELWATCH_TEST_IMAGE"]],
    }
    deployment.configure(
        {"gpu": deployment.target(gpus=1, image="localhost/replaced-by-the-bump:1", memory="2Gi")},
        scripted=False,
        bump=allowed,
    )
    found = {}
    for path in sorted((REPOSITORY / ".venv/test-wheels").glob("*.whl")):
        deployment.minio.client.upload_file(str(path), "bucket", f"{deployment.store.prefix}wheels/{path.name}")
        found[path.name.split("-")[1]] = path, f"store:wheels/{path.name}#sha256={file_sha256(path)}"
    return found


def test_the_bump_dag_agrees_with_compare(deployment, wheels, tmp_path):
    (base_file, base), (head_file, head) = wheels["0.1.5"], wheels["0.1.4"]
    image = os.environ["KERNELWATCH_TEST_IMAGE"]
    run = deployment.api.trigger(
        "kernelwatch_bump", kernel="nvfp4", base=base, head=head, image=image, case_filter=CASES
    )
    done = kernelwatch(
        "compare", "nvfp4", "--base", base_file, "--head", head_file, "--case", CASES, "--output", "out.json"
    )
    assert deployment.api.finished(run) == "failed"

    in_pod, here = deployment.report(run), Report.model_validate_json((tmp_path / "out.json").read_text())
    assert (done.returncode, in_pod.verdict) == (1, "regression")
    assert [(case.id, case.status) for _, case in in_pod.cases()] == [
        (case.id, case.status) for _, case in here.cases()
    ]
    assert in_pod.checks[0].environment.builds["comfy_kitchen"].source_sha256 == file_sha256(head_file)
    assert deployment.store.names("history") == []


def test_a_source_that_is_not_allowed_is_refused_before_any_pod_starts(deployment, wheels):
    events = deployment.kubectl("get", "events", "--field-selector=reason=Scheduled", "-o", "name")
    run = deployment.api.trigger("kernelwatch_bump", kernel="nvfp4", head="evil=={{ 7 * 7 }}")
    assert deployment.api.finished(run) == "failed"
    assert "'evil=={{ 7 * 7 }}' is not allowed" in deployment.report(run).problem
    assert deployment.api.states(run)["check.nvfp4.gpu"] == "upstream_failed"
    assert deployment.kubectl("get", "events", "--field-selector=reason=Scheduled", "-o", "name") == events
