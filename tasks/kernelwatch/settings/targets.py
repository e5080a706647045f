"""Where checks run."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from kernelwatch.support.records import Section, SettingsPath, is_stored
from kernelwatch.support.redaction import is_secret_name


def _valid_quantity(text: str) -> str:
    if not re.fullmatch(r"\d+(\.\d+)?(m|k|[MGT]|[KMGT]i)?", text):
        raise ValueError(f"{text!r} is not a Kubernetes quantity, such as 4, 500m or 32Gi")
    return text


def _no_literal_secrets(variables: dict[str, str], info: ValidationInfo) -> dict[str, str]:
    for name, value in variables.items():
        # As GOOGLE_APPLICATION_CREDENTIALS does, a variable may only say where the credentials are.
        is_location = "CREDENTIAL" in name.upper() and value.startswith(("/", "http://", "https://"))
        if is_secret_name(name) and not is_location and not is_stored(info):
            raise ValueError(f"{name} would be visible in the pod's spec; put it in a Secret and use secret_env")
    return variables


# Kubernetes takes amounts and variables as strings, and people type numbers.
Text = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) in (int, float) else value)]
Quantity = Annotated[Text, AfterValidator(_valid_quantity)]


class Toleration(Section):
    key: str | None = None
    operator: Literal["Equal", "Exists"] = "Equal"
    value: Text | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None


class Volume(Section):
    mount_path: str
    claim: str | None = None
    host_path: str | None = None
    read_only: bool = False

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if (self.claim is None) == (self.host_path is None):
            raise ValueError("give either claim or host_path")
        return self


class SecretKey(Section):
    secret: str
    key: str


class Pod(Section):
    image: str
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] | None = None
    image_pull_secrets: list[str] = []
    namespace: str = "kernelwatch"
    kubernetes_conn_id: str = "kubernetes_default"
    service_account: str | None = None
    gpu_resource: str = "nvidia.com/gpu"
    gpus: int = Field(default=1, ge=0)
    node_selector: dict[str, Text] = {}
    tolerations: list[Toleration] = []
    runtime_class: str | None = None
    cpu: Quantity = "4"
    memory: Quantity = "32Gi"
    shared_memory: Quantity = "8Gi"
    volumes: list[Volume] = []
    compile_cache: bool = True
    env: Annotated[dict[str, Text], AfterValidator(_no_literal_secrets)] = {}
    secret_env: dict[str, SecretKey] = {}
    store_secret: str | None = None
    store_endpoint_url: str | None = None
    template: SettingsPath | None = None
    schedule_timeout_seconds: int = Field(default=3600, gt=0)
    startup_timeout_seconds: int = Field(default=1200, gt=0)
    poll_seconds: float = Field(default=5, gt=0)
    deferrable: bool = True
    retries: int = Field(default=2, ge=0)
    retry_delay_seconds: int = Field(default=60, ge=0)


class Target(Section):
    """A pool of like GPUs. With no `pod` table, checks run as subprocesses of the Airflow worker."""

    kernels: list[str] | None = Field(default=None, min_length=1)
    gpu_model: str | None = None
    architecture: str | None = Field(default=None, pattern=r"^sm_\d+$")
    min_free_gib: float = Field(default=0, ge=0)
    exclusive: bool = True
    deadline_seconds: int = Field(default=3600, gt=0)
    pool: str = "default_pool"
    queue: str | None = Field(default=None, min_length=1)
    pod: Pod | None = None

    def runs(self, kernel: str) -> bool:
        return self.kernels is None or kernel in self.kernels

    @model_validator(mode="before")
    @classmethod
    def _points_to_pod_table(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if key in Pod.model_fields:
                raise ValueError(f"{key!r} belongs in this target's pod table")
        return table
