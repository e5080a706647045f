"""Serves the history and the reports from a private store, behind Airflow's login."""

from typing import Annotated

from airflow.api_fastapi.core_api.security import requires_authenticated
from fastapi import Depends, FastAPI, HTTPException, Path, Request, Response

from kernelwatch import history
from kernelwatch.pipeline.run_folder import RunFolder
from kernelwatch.pipeline.summaries import read_sound_summaries
from kernelwatch.report.history_pages import render_case, render_runs
from kernelwatch.support.errors import KernelwatchError
from kernelwatch_airflow.context import current_settings, open_store

_FILES = {
    "report.html": "text/html",
    "report.json": "application/json",
    "junit.xml": "text/plain",
    "summary.md": "text/plain",
}
# These pages share Airflow's origin, and need no script.
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "private, no-cache",
}

app = FastAPI(dependencies=[Depends(requires_authenticated())], openapi_url=None)


def _page(content: str | bytes, media_type: str = "text/html", status: int = 200) -> Response:
    return Response(content, status, _HEADERS, media_type)


def _recent() -> list[history.RunSummary]:
    settings = current_settings()
    store = open_store(settings)
    return read_sound_summaries(store, history.recent_keys(store, settings.slowdown.history_nights))


@app.exception_handler(KernelwatchError)
def _explain(request: Request, error: KernelwatchError) -> Response:
    return _page(str(error), "text/plain", 503)


@app.get("/")
def runs() -> Response:
    return _page(render_runs(_recent()))


@app.get("/case")
def case(id: str) -> Response:
    return _page(render_case(_recent(), id))


@app.get("/runs/{run}/{name}")
def report_file(run: Annotated[str, Path(pattern=r"^[0-9A-Za-z-]{1,64}$")], name: str) -> Response:
    """The key is built here from a run's name and a fixed list, so no request can name another."""
    if name not in _FILES:
        raise HTTPException(404)
    store = open_store(current_settings())
    revision = RunFolder(store, run).latest_report()
    content = store.get(f"{revision}/{name}") if revision else None
    if content is None:
        return _page("This run has no report yet. It appears when the publish task has run.", "text/plain", 404)
    return _page(content, _FILES[name])
