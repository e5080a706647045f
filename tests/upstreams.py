"""A package index and a git remote, for tests of what watches them."""

import os
import subprocess
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Index(ThreadingHTTPServer):
    """Offers its `wheels` under any package's name, since pip ignores the files of another."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _IndexHandler)
        self.wheels, self.yanked, self.status = [], set(), 200
        self.url = f"http://127.0.0.1:{self.server_port}/simple"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def list_only(self, *versions, tag="py3-none-any"):
        self.wheels += [Path(f"comfy_kitchen-{version}-{tag}.whl") for version in versions]

    def become_pips(self, monkeypatch):
        for name in [name for name in os.environ if name.startswith("PIP_")]:
            monkeypatch.delenv(name)
        options = {"CONFIG_FILE": os.devnull, "INDEX_URL": self.url, "RETRIES": "0", "NO_CACHE_DIR": "1"}
        for name, value in options.items():
            monkeypatch.setenv(f"PIP_{name}", value)


class _IndexHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        wheels = {wheel.name: wheel for wheel in self.server.wheels}
        wheel = wheels.get(self.path.rpartition("/")[2])
        yanked = {name: ' data-yanked="broken"' * (name.split("-")[1] in self.server.yanked) for name in wheels}
        page = "".join(f'<a href="{name}"{yanked[name]}>{name}</a>' for name in wheels)
        self.send_response(self.server.status)
        self.send_header("Content-Type", "application/octet-stream" if wheel else "text/html")
        self.end_headers()
        self.wfile.write(wheel.read_bytes() if wheel else page.encode())

    def log_message(self, *_):
        pass


def repackaged(wheel, version):
    """The same code, under another version."""
    old = wheel.name.split("-")[1]
    with (
        zipfile.ZipFile(wheel) as given,
        zipfile.ZipFile(wheel.with_name(wheel.name.replace(old, version)), "w") as made,
    ):
        for name in given.namelist():
            data = given.read(name)
            is_metadata = ".dist-info/" in name
            made.writestr(
                name.replace(old, version), data.replace(old.encode(), version.encode()) if is_metadata else data
            )
    return Path(made.filename)


class Remote:
    def __init__(self, folder):
        self.folder, self.url = folder, f"git+file://{folder}"
        folder.mkdir()
        self.git("init", "--initial-branch", "main")

    def git(self, *arguments):
        command = ["git", "-C", self.folder, "-c", "user.name=test", "-c", "user.email=test@example.com", *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    def commit(self, code="", file="flash_kda/__init__.py"):
        (self.folder / file).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / file).write_text(code)
        self.git("add", file)
        self.git("commit", "--allow-empty", "-m", "a change")
        return self.git("rev-parse", "HEAD")
