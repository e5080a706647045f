"""JUnit XML, for CI servers."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from kernelwatch.judging.model import Report
from kernelwatch.report.view import plain
from kernelwatch.results import Status

_TAGS = {
    Status.FAIL: "failure",
    Status.SLOWER: "failure",
    Status.OVER_BUDGET: "failure",
    Status.ERROR: "error",
    Status.KNOWN: "skipped",
    Status.NOT_RUN: "skipped",
}


def _add_case(suite: Element, name: str, status: Status, message: str, body: str = "", seconds: float = 0) -> None:
    case = SubElement(suite, "testcase", name=plain(name), classname=suite.attrib["name"], time=f"{seconds:g}")
    if status in _TAGS:
        SubElement(case, _TAGS[status], type=status.value, message=plain(message)).text = plain(body)


def render_junit(report: Report) -> str:
    root = Element("testsuites", name=f"kernelwatch {report.run}")
    if report.problem:
        _add_case(SubElement(root, "testsuite", name="run"), "the run as a whole", Status.ERROR, report.problem)
    for check in report.checks:
        suite = SubElement(root, "testsuite", name=plain(f"{check.kernel}.{check.target}"), time=f"{check.seconds:g}")
        if check.problem:
            _add_case(suite, "the check as a whole", Status.ERROR, str(check.problem), check.log)
        for case in check.cases:
            log, seconds = (case.result.log, case.result.seconds) if case.result else ("", 0)
            _add_case(suite, case.id, case.status, case.message, f"{case.reproduce}\n{log}".strip(), seconds)
    for element in (root, *root):
        counted = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
        element.attrib |= {name: str(len(element.findall(f".//{tag}"))) for name, tag in counted.items()}
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'
