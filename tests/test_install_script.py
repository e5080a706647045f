"""`make setup` installs from where pip would."""

import runpy
import sys

from services import REPOSITORY, process

script = runpy.run_path(str(REPOSITORY / "scripts/install.py"))


def variables_for(tmp_path, configuration, **variables):
    (tmp_path / "pip.conf").write_text(configuration)
    names = [f"{name}={value}" for name, value in {"PIP_CONFIG_FILE": tmp_path / "pip.conf", **variables}.items()]
    listing = process("env", "-i", *names, sys.executable, "-m", "pip", "config", "list").stdout
    return script["uv_variables"](script["pip_options"](listing))


def test_uv_gets_the_indexes_that_pip_would_use(tmp_path):
    configuration = """
[install]
index-url = https://b.example/simple
[global]
index-url = https://a.example/simple
find-links = /never
extra-index-url =
    https://c.example/simple?k=v
    https://d.example/simple
"""
    variables = variables_for(tmp_path, configuration, PIP_FIND_LINKS="/one /two")
    assert variables["UV_INDEX_URL"] == "https://b.example/simple"
    assert variables["UV_EXTRA_INDEX_URL"] == "https://c.example/simple?k=v https://d.example/simple"
    assert variables["UV_FIND_LINKS"] == "/one,/two"


def test_an_option_that_uv_would_ignore_leaves_the_work_to_pip(tmp_path):
    assert variables_for(tmp_path, "[global]\nno-index = true") is None
