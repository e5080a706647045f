import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelwatch.measuring.preflight import gpu_problems
from kernelwatch.ops.registry import all_kernels
from kernelwatch.plan import Plan, all_cases, make_plan
from kernelwatch.plan.params import is_allowed, plan_bump
from kernelwatch.settings import Settings, load_settings
from kernelwatch.settings.targets import Pod, Target
from kernelwatch.support.errors import UsageError
from kernelwatch.support.gpu import GpuState
from kernelwatch.support.redaction import redact
from services import REPOSITORY, kernelwatch


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "kernelwatch.toml").write_bytes(text.encode(encoding))
    return load_settings()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("profil = 'quick'", "unknown key 'profil'; did you mean 'profile'?"),
        ("profile = 'fast'", "profile: Input should be 'quick' or 'nightly'"),
        ("[sage2]", "did you mean [kernels.sage2]?"),
        ("[kernels.sage]", "kernels: unknown kernel 'sage'; did you mean 'sage2'?"),
        ("kernels.sol.tau = [1]", "kernels.sol: unknown key 'tau'; did you mean 'taus'?"),
        ("kernels.sol.taus = [nan]", "kernels.sol.taus.0: Input should be a finite number"),
        ("kernels.nvfp4.capacity = 100", "kernels.nvfp4.capacity: Input should be a multiple of 128"),
        ("kernels.sage2.impl.atention = 'a:b'", "did you mean 'sage2.attention'?"),
        ("kernels.sage2.impl.attention = 'a.b'", "as module:function"),
        ("kernels.flashkda.source = 'Flash_KDA==1'", "does not publish Flash_KDA on PyPI"),
        (
            "kernels.sol.source = 'x @ https://me:hunter2@example.com/x.whl'",
            "https://***@example.com/x.whl' holds a credential",
        ),
        ("kernels.sol.source = 'store:a.whl'", "store:KEY.whl#sha256=HEX"),
        ("kernels.sol.source = '--index-url=x'", "is not a pip requirement"),
        ("[targets.H100]", "targets.H100: 'H100' must be"),
        ("targets.a.image = 'x'", "belongs in this target's pod table"),
        ("targets.a.pod.image = 'x'", "pods cannot reach a folder"),
        ("targets.a.pod = {image = 'x', memory = '32GB'}", "targets.a.pod.memory: '32GB' is not a Kubernetes quantity"),
        ("targets.a.pod = {image = 'x', env = {HF_TOKEN = 'x'}}", "use secret_env"),
        ("schedule = 'nightly'", "not a cron expression"),
        ("schedule = '61 2 * * *'", "not a cron expression"),
        ("schedule = 'a b c d e'", "not a cron expression"),
        ("schedule = '0 2 31 2 *'", "not a cron expression"),
        ("schedule = '0 0 2 * * *'", "not a cron expression"),
        ("targets.a.kernels = ['sage']", "targets.a.kernels: unknown kernel 'sage'"),
        ("targets.a.kernels = ['sage2']", "no target lists flashkda"),
        ("overrides = []", "unknown key 'overrides'"),
        ("store = 'gs://bucket'", "store: name a folder or s3://"),
        ("\nstore =\xa0'x'", "(at line 2, column 8): \"store =\\xa0'x'\""),
        ("#" * 2**21, "1 MiB at most"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_reported_with_its_place(tmp_path, text, words):
    with pytest.raises(UsageError, match=re.escape(words)) as raised:
        load(tmp_path, f"{text}\n")
    assert str(raised.value).startswith(f"{tmp_path}/kernelwatch.toml: ")


@pytest.mark.parametrize("schedule", ["", "@daily", "@weekly", "*/30 1-5 * * MON,fri", "0 2 L * *", "0 2 * * 1#2"])
def test_a_schedule_that_airflow_can_fire_is_accepted(schedule):
    assert Settings(schedule=schedule).schedule == schedule


@pytest.mark.parametrize("name", ["HF_TOKEN", "db_passwd", "MY_CREDENTIAL", "AIRFLOW_CONN_X", "api_key"])
def test_what_is_masked_in_logs_is_refused_in_a_pods_spec(monkeypatch, name):
    monkeypatch.setenv(name, "hunter2hunter2")
    assert redact("it is hunter2hunter2") == "it is ***"
    with pytest.raises(ValueError, match="use secret_env"):
        Pod(image="i", env={name: "hunter2hunter2"})


def test_a_pod_may_be_told_where_its_credentials_are():
    variables = {"GOOGLE_APPLICATION_CREDENTIALS": "/keys/a.json", "TOKENIZERS_PARALLELISM": "false"}
    assert Pod(image="i", env=variables).env == variables


def test_a_stored_plan_opens_though_its_settings_would_now_be_refused():
    stored = json.loads(make_plan(Settings()).to_bytes())
    stored["settings"] |= {"schedule": "61 2 * * *", "targets": {"a": {"pod": {"image": "i", "env": {"PASSWD": "x"}}}}}
    assert Plan.from_bytes(json.dumps(stored).encode(), "").settings.schedule == "61 2 * * *"


def test_a_file_saved_on_windows_means_the_same(tmp_path):
    text = "store = 'été'\n[kernels.sol]\ntaus = [1]\n"
    assert load(tmp_path, text.replace("\n", "\r\n"), "utf-8-sig") == load(tmp_path, text)
    with pytest.raises(UsageError, match="save it as UTF-8"):
        load(tmp_path, text, "utf-16")


def test_paths_start_at_the_file_and_survive_a_stored_plan(tmp_path):
    (tmp_path / "conf").mkdir()
    (tmp_path / "conf/k.toml").write_text("store = 's'\nkernels.sol = {source = './sol', qkv_file = 'x.safetensors'}")
    plan = make_plan(load_settings(tmp_path / "conf/k.toml"))
    settings = type(plan).from_bytes(plan.to_bytes(), "").settings
    paths = (settings.store, settings.options("sol").source, settings.options("sol").qkv_file)
    assert paths == tuple(str(tmp_path / "conf" / name) for name in ("s", "sol", "x.safetensors"))


def test_init_writes_a_file_that_is_valid_with_and_without_its_examples(tmp_path):
    assert kernelwatch("init").returncode == 0
    text = (tmp_path / "kernelwatch.toml").read_text()
    assert load_settings() == Settings()
    assert kernelwatch("init").returncode == 2
    assert load(tmp_path, re.sub(r"(?m)^# (?=\[|\w+ = )", "", text)).alerts[0].kind == "webhook"


def test_the_shipped_kubernetes_settings_default_to_the_nightly():
    assert load_settings(REPOSITORY / "docker/kubernetes/kernelwatch.toml").default_profile == "nightly"


def test_the_docs_name_every_setting():
    text = (REPOSITORY / "docs/settings.md").read_text()
    schemas = [kind.model_json_schema() for kind in (Settings, *(kernel.options for kernel in all_kernels().values()))]
    tables = [table for schema in schemas for table in (schema, *schema.get("$defs", {}).values())]
    assert [
        name for table in tables for name in table.get("properties", ()) if not re.search(rf"\b{name}\b", text)
    ] == []


def test_the_defaults_are_the_shapes_that_people_ran_by_hand():
    cases = {case.id: case for kernel in all_kernels() for case in all_cases(Settings(), kernel)}
    assert cases["sage2.prepare_v/length/37810"].seed == 440420 + 12
    assert cases["flashkda.fwd/shape/k3_varlen_shape/fp32_state"].seed == 20260729 + 103
    assert sum(id.startswith("sol.attention/full/int8-off/sink-") for id in cases) == 15
    assert cases["sol.attention/full/int8-off/all-exact"].spec.tokens == 37810
    assert cases["nvfp4.quantize_into/ring/mlp_fc1"].spec.features == (5376, 28672)


@pytest.mark.parametrize(
    "text",
    [
        "comfy-kitchen @ https://e/x.whl",
        "comfy-kitchen==1 --pre",
        "comfy-kitchen==1;x",
        "/wheels/../x.whl",
        "/wheels/a/b.whl",
        "comfy-kitchen==1\n",
    ],
)
def test_a_star_in_an_allowed_source_cannot_be_stretched(text):
    patterns = ["comfy-kitchen*", "comfy-kitchen==*", "/wheels/*", "/wheels/*/x.whl"]
    assert is_allowed("comfy-kitchen==0.2.44", patterns)
    assert not is_allowed(text, patterns)


@given(st.text(min_size=1).filter(str.strip))
def test_by_default_a_trigger_may_name_nothing(text):
    for params in ({"head": text}, {"image": text}):
        with pytest.raises(UsageError, match="not allowed"):
            plan_bump(Settings(), {"kernel": "nvfp4", "profile": "quick"} | params)


def test_a_bumps_base_defaults_to_the_pin():
    settings = Settings(
        kernels={"nvfp4": {"source": "comfy-kitchen==0.2.8"}}, bump={"allowed_sources": ["comfy-kitchen==*"]}
    )
    plan = plan_bump(settings, {"kernel": "nvfp4", "profile": "quick", "head": " comfy-kitchen==0.2.9 "})
    assert (plan.bump.base, plan.bump.head) == ("comfy-kitchen==0.2.8", "comfy-kitchen==0.2.9")


@pytest.mark.parametrize(
    ("changes", "causes"),
    [
        ({}, []),
        ({"model": "NVIDIA L4"}, ["gpu_wrong"]),
        ({"architecture": "sm_120"}, ["gpu_wrong"]),
        ({"processes": 1}, ["gpu_busy"]),
        ({"used_bytes": 2**30}, ["gpu_busy"]),
        ({"uncorrected_ecc_errors": 2}, ["gpu_ecc"]),
        ({"free_bytes": 2**30}, ["gpu_memory"]),
    ],
)
def test_the_preflight_names_what_is_wrong_with_a_gpu(changes, causes):
    gpu = GpuState(
        **({"model": "NVIDIA H100", "architecture": "sm_90", "driver": "580", "free_bytes": 2**36} | changes)
    )
    target = Target(gpu_model="*H100*", architecture="sm_90", min_free_gib=40)
    assert [problem.cause for problem in gpu_problems(gpu, target)] == causes
