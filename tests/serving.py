"""`kernelwatch serve` in the current folder, on a small night, with a webhook."""

import os
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from kernelwatch.archive.reports import read_report
from kernelwatch.archive.run_folder import RunFolder
from kernelwatch.store import open_store
from services import BIN, AirflowApi, free_port, http_server, wait_for

HOME = Path(".kernelwatch/airflow")
SETTINGS = """
schedule = "{schedule}"
hunt.schedule = ""
case_timeout_seconds = 3600
alerts = [{{kind = "webhook", url_env = "HOOK"}}]
skip = [{{cases = ["sage2.[!p]*", "sage2.prepare_v/[!l]*", "sage2.prepare_v/l[!e]*"], reason = "A small night."}}]
kernels.flashkda.enabled = false
kernels.nvfp4.enabled = false
kernels.sol.enabled = false
kernels.sage2.impl.prepare_v = "impls.trouble:{function}"
"""


def write_settings(function, schedule="", more=""):
    Path("kernelwatch.toml").write_text(SETTINGS.format(function=function, schedule=schedule) + more)


@contextmanager
def webhook(monkeypatch):
    received = []
    with http_server(lambda _, body: (received.append(body), (200, ""))[1]) as url:
        monkeypatch.setenv("HOOK", f"{url}/secret-part-of-the-url")
        yield received


def started_here():
    """Whatever descends from a command keeps its folder, even if it drops its parent and its environment."""
    ours = {os.getpid(), *(each.pid for each in psutil.Process().parents())}
    found = []
    for each in psutil.process_iter():
        with suppress(psutil.Error):
            if each.pid not in ours and each.cwd() == str(Path.cwd()):
                found.append(each)
    return found


def reports():
    store = open_store(str(Path(".kernelwatch/store").absolute()))
    revisions = (RunFolder(store, run).latest_report() for run in store.names("runs") if run[0].isdigit())
    return [read_report(store, revision) for revision in revisions if revision]


class Served:
    def __init__(self):
        self.port, self._output = free_port(), Path(f"serve-{free_port()}.txt")

    def __enter__(self):
        with self._output.open("wb") as output:
            command = [BIN / "kernelwatch", "serve", "--port", str(self.port)]
            self.process = subprocess.Popen(command, stdout=output, stderr=output)
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()
        print(self.said)

    @property
    def said(self):
        return self._output.read_text()

    def says(self, text, times=1, seconds=300):
        wait_for(lambda: self.said.count(text) >= times or self.process.poll() is not None, repr(text), seconds)
        assert self.said.count(text) >= times

    def api(self):
        return AirflowApi(f"http://127.0.0.1:{self.port}", HOME)

    def edit(self, function, schedule="", more=""):
        before = self.said.count("The settings have changed")
        write_settings(function, schedule, more)
        self.says("The settings have changed", before + 1)
