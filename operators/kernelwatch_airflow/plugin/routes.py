"""Serves the history and the reports from a private store, behind Airflow's login, and takes their forms."""

from datetime import date
from typing import Annotated
from urllib.parse import urlencode, urlsplit

from airflow.api_fastapi.core_api.security import requires_authenticated
from fastapi import Depends, FastAPI, Form, HTTPException, Path, Request, Response
from fastapi.responses import RedirectResponse

from kernelwatch.archive import baseline_log
from kernelwatch.report.templating import render
from kernelwatch.review import known
from kernelwatch.review.settling import Settling
from kernelwatch.support.errors import KernelwatchError, UsageError
from kernelwatch.support.redaction import redact
from kernelwatch_airflow.links import URL_PREFIX, base_url
from kernelwatch_airflow.plugin.visit import NotAllowedError, ThisVisit

_HTML, _SCRIPT = "text/html", "text/javascript"
_REPORT_FILES = {
    "report.html": _HTML,
    "report.json": "application/json",
    "junit.xml": "text/plain",
    "summary.md": "text/plain",
}
# These pages share Airflow's origin. A stored report runs no script, and the history only its own files.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; frame-ancestors 'self'"
_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",  # Or Back would show a page to whoever comes after a sign-out.
}
_Run = Annotated[str, Path(pattern=r"^[0-9A-Za-z-]{1,64}$")]
_Text = Annotated[str, Form()]

app = FastAPI(dependencies=[Depends(requires_authenticated())], openapi_url=None)


def _reply(content: str | bytes, media_type: str = _HTML, status: int = 200, scripts: bool = False) -> Response:
    policy = {"Content-Security-Policy": _POLICY + "; script-src 'self'" * scripts}
    return Response(content, status, _HEADERS | policy, media_type)


@app.exception_handler(KernelwatchError)
@app.exception_handler(NotAllowedError)
def _explain(request: Request, error: Exception) -> Response:
    is_change = request.method == "POST"
    status = 403 if isinstance(error, NotAllowedError) else 400 if is_change and isinstance(error, UsageError) else 503
    text, link = (
        "Nothing was changed: " * (status != 503) + redact(str(error)),
        f"{urlsplit(base_url()).path}{URL_PREFIX}/",
    )
    return _reply(render("notice.html", text=text, link=link, link_text="The history"), status=status)


@app.exception_handler(401)
@app.exception_handler(403)
def _offer_to_sign_in(request: Request, error: HTTPException) -> Response:
    root, (_, _, path) = urlsplit(base_url()).path, request.url.path.partition(URL_PREFIX)
    here = f"{base_url()}{URL_PREFIX}{path}" + f"?{request.url.query}" * bool(request.url.query)
    link = f"{root}/api/v2/auth/login?{urlencode({'next': here})}"
    page = render("notice.html", text="This page is behind Airflow's login.", link=link, link_text="Sign in")
    return _reply(page, status=error.status_code)


@app.get("/")
def runs(visit: ThisVisit) -> Response:
    return history_file("index.html", visit)


@app.get("/case")
def case(id: str, visit: ThisVisit) -> Response:
    return _reply(visit.site.case(id), scripts=True)


@app.get("/{name}")
def history_file(name: str, visit: ThisVisit) -> Response:
    if (content := visit.site.page(name)) is None:
        raise HTTPException(404)
    return _reply(content, _SCRIPT if name.endswith(".js") else _HTML, scripts=True)


@app.get("/runs/{run}/{name}")
def report_file(run: _Run, name: str, visit: ThisVisit) -> Response:
    """The key is built here from a run's name and a fixed list, so no request can name another."""
    if name == "values.js" and (values := visit.site.values(run)):
        return _reply(values, _SCRIPT)
    if name == "settle.html":
        return _reply(visit.site.settling(run))
    if name not in _REPORT_FILES:
        raise HTTPException(404)
    content = visit.site.report_file(run, name)
    return _reply(visit.site.no_report(run), status=404) if content is None else _reply(content, _REPORT_FILES[name])


@app.post("/runs/{run}/settle.html")
def settle(
    run: _Run,
    visit: ThisVisit,
    revision: _Text,
    cause: Annotated[int, Form()],
    why: _Text = "",
    until: _Text = "",
    for_good: _Text = "",
) -> Response:
    by = visit.author()
    Settling(visit.store, visit.settings, run).settle(revision, cause, None if for_good else _day(until), by, why)
    return RedirectResponse(f"settle.html#cause-{cause}", 303)


@app.post("/renew")
def renew(visit: ThisVisit, name: _Text, until: _Text = "") -> Response:
    known.renew(visit.store, visit.settings, name, _day(until), visit.author())
    return RedirectResponse("known.html", 303)


@app.post("/undo-known")
def undo_known(visit: ThisVisit, name: _Text) -> Response:
    known.remove(visit.store, visit.settings, name, visit.author())
    return RedirectResponse("known.html", 303)


@app.post("/undo-accepted")
def undo_accepted(visit: ThisVisit, device: _Text, key: _Text) -> Response:
    baseline_log.revert(visit.store, device, visit.author(), "undone in the browser", seen=key)
    return RedirectResponse("known.html", 303)


def _day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise UsageError("give the expiry as a date, such as 2027-03-31") from None
