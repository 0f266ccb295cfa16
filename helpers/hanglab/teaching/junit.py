"""Notebook results as JUnit XML, which CI systems show as a list of tests."""

import re
from collections.abc import Sequence
from xml.etree import ElementTree

from hanglab.teaching.execution import NotebookResult

# XML has no way to write these, not even as references, and a job can print anything.
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def junit_xml(results: Sequence[NotebookResult]) -> bytes:
    statuses = [result.status for result in results]
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        suites,
        "testsuite",
        name="hanglab notebooks",
        tests=str(len(results)),
        failures=str(statuses.count("failed")),
        errors="0",
        skipped=str(statuses.count("skipped")),
        time=f"{sum(result.seconds for result in results):.3f}",
    )
    for result in results:
        case = ElementTree.SubElement(
            suite, "testcase", classname="notebooks", name=_legal(result.name), time=f"{result.seconds:.3f}"
        )
        if result.status != "passed":
            tag = "failure" if result.status == "failed" else "skipped"
            ElementTree.SubElement(case, tag, message=_legal(result.message)).text = _legal(result.traceback)
    ElementTree.indent(suites)
    document: bytes = ElementTree.tostring(suites, encoding="utf-8", xml_declaration=True)
    return document


def _legal(text: str) -> str:
    return _NOT_IN_XML.sub("\ufffd", text)
