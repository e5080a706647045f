"""Serves the history and the reports from a private store, behind Airflow's login."""

from typing import Annotated
from urllib.parse import urlencode, urlsplit

from airflow.api_fastapi.core_api.security import requires_authenticated
from fastapi import Depends, FastAPI, HTTPException, Path, Request, Response

from kernelwatch.report.templating import render
from kernelwatch.review.history_site import HistorySite
from kernelwatch.support.errors import KernelwatchError
from kernelwatch_airflow.context import current_settings
from kernelwatch_airflow.links import URL_PREFIX, base_url
from kernelwatch_airflow.store_access import StoreAccess

_HTML, _SCRIPT = "text/html", "text/javascript"
_REPORT_FILES = {
    "report.html": _HTML,
    "report.json": "application/json",
    "junit.xml": "text/plain",
    "summary.md": "text/plain",
}
# These pages share Airflow's origin. A stored report runs no script, and the history only its own files.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'"
_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",  # Or Back would show a page to whoever comes after a sign-out.
}

app = FastAPI(dependencies=[Depends(requires_authenticated())], openapi_url=None)


def _reply(content: str | bytes, media_type: str = _HTML, status: int = 200, scripts: bool = False) -> Response:
    policy = {"Content-Security-Policy": _POLICY + "; script-src 'self'" * scripts}
    return Response(content, status, _HEADERS | policy, media_type)


def _site() -> HistorySite:
    settings = current_settings()
    return HistorySite(StoreAccess(settings).open_for_a_person(), settings)


@app.exception_handler(KernelwatchError)
def _explain(request: Request, error: KernelwatchError) -> Response:
    return _reply(str(error), "text/plain", 503)


@app.exception_handler(401)
@app.exception_handler(403)
def _offer_to_sign_in(request: Request, error: HTTPException) -> Response:
    root, (_, _, path) = urlsplit(base_url()).path, request.url.path.partition(URL_PREFIX)
    here = f"{base_url()}{URL_PREFIX}{path}" + f"?{request.url.query}" * bool(request.url.query)
    link = f"{root}/api/v2/auth/login?{urlencode({'next': here})}"
    page = render("notice.html", text="This page is behind Airflow's login.", link=link, link_text="Sign in")
    return _reply(page, status=error.status_code)


@app.get("/")
def runs() -> Response:
    return history_file("index.html")


@app.get("/case")
def case(id: str) -> Response:
    return _reply(_site().case(id), scripts=True)


@app.get("/{name}")
def history_file(name: str) -> Response:
    if (content := _site().page(name)) is None:
        raise HTTPException(404)
    return _reply(content, _SCRIPT if name.endswith(".js") else _HTML, scripts=True)


@app.get("/runs/{run}/{name}")
def report_file(run: Annotated[str, Path(pattern=r"^[0-9A-Za-z-]{1,64}$")], name: str) -> Response:
    """The key is built here from a run's name and a fixed list, so no request can name another."""
    if name == "values.js" and (values := _site().values(run)):
        return _reply(values, _SCRIPT)
    if name not in _REPORT_FILES:
        raise HTTPException(404)
    content = (site := _site()).report_file(run, name)
    return _reply(site.no_report(run), status=404) if content is None else _reply(content, _REPORT_FILES[name])
