"""What one command has open in the embedded Airflow's home."""

import json
import os
import tempfile
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, Self

from filelock import FileLock, Timeout
from pydantic import Field

from kernelwatch.settings import Settings
from kernelwatch.settings.loading import resolved_settings
from kernelwatch.support.records import Document
from kernelwatch_airflow.embedded.database import Run, runs

INSTANCE_VARIABLE = "KERNELWATCH_INSTANCE"
"""Names the instance's folder, and so marks each process that belongs to it."""
NIGHTLY_DAG = "kernelwatch_nightly"


class Request(Document):
    """What the command asked for, and all that another keeper needs to clear up after it."""

    format_version: Literal[1] = 1
    command: Literal["run", "serve", "ui", "tidy"]
    settings: dict[str, Any]
    """The last sound ones, as `Settings.as_written` gives them."""
    settings_file: str | None = None
    store: str | None = None
    """From `--store`, which outlasts edits to the file."""
    port: int | None = None
    params: dict[str, Any] = {}
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))
    temporary_folder: str = Field(default_factory=tempfile.gettempdir)
    abandoned: bool = False
    """Whoever started this run gave it up, so it is no news to anyone."""

    @property
    def home(self) -> Path:
        return Path(self.settings["airflow_home"])

    @property
    def address(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def run_id(self) -> str:
        return f"manual__{self.created.isoformat()}"

    def last_sound_settings(self) -> Settings:
        return resolved_settings(json.dumps(self.settings))


@dataclass
class Instance:
    folder: Path
    lock: FileLock = field(init=False)
    """Its keeper holds it. An instance that nobody holds is over, however it ended."""

    def __post_init__(self) -> None:
        self.lock = FileLock(self.folder / "lock")

    @classmethod
    def begin(cls, request: Request) -> Self:
        instance = cls(request.home / "instances" / uuid.uuid4().hex[:12])
        instance.folder.mkdir(parents=True)
        instance.lock.acquire()
        instance.record(request)
        return instance

    @classmethod
    def all_in(cls, home: Path) -> Iterator[Self]:
        return (cls(folder) for folder in sorted(home.glob("instances/*/")))

    @classmethod
    def of_this_process(cls) -> Self | None:
        return cls(Path(folder)) if (folder := os.environ.get(INSTANCE_VARIABLE)) else None

    @property
    def home(self) -> Path:
        return self.folder.parents[1]

    @property
    def request(self) -> Request:
        return Request.from_bytes((self.folder / "request.json").read_bytes(), str(self.folder))

    @property
    def is_over(self) -> bool:
        try:
            with self.lock.acquire(blocking=False):
                return True
        except Timeout:
            return False

    @property
    def database(self) -> Path:
        """A `run` works on a copy, or an open scheduler would take its tasks too."""
        return (self.folder if self.request.command == "run" else self.home) / "airflow.db"

    @property
    def log(self) -> Path:
        request = self.request
        if request.command == "run":
            return logs_of(self.home, NIGHTLY_DAG, request.run_id) / "airflow.log"
        return self.home / f"{request.command}.log"

    @property
    def scratch_prefix(self) -> str:
        return f"kernelwatch-{self.folder.name}-"

    def running(self) -> list[Run]:
        """A `run`'s copy of the database may also hold a scheduler's runs."""
        request = self.request
        return [run for run in runs(self.database) if request.command != "run" or run.run_id == request.run_id]

    def record(self, request: Request) -> None:
        self._write("request.json", request.to_bytes())

    def first_of(self, run: str, values: dict[str, Any]) -> dict[str, Any]:
        """The values that the first task of this run gave."""
        if not (path := self.folder / f"{run}.json").exists():
            self._write(path.name, json.dumps(values).encode())
        return dict(json.loads(path.read_bytes()))

    def _write(self, name: str, data: bytes) -> None:
        draft = self.folder / f"draft.{os.getpid()}"
        draft.write_bytes(data)
        draft.replace(self.folder / name)


def logs_of(home: Path, dag_id: str, run_id: str) -> Path:
    """Where Airflow's UI looks, by its default `log_filename_template`."""
    return home / "logs" / f"dag_id={dag_id}" / f"run_id={run_id}"
