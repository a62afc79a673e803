"""JUnit XML: a suite for each backend, with a test for each finding and each op that ran."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from xml.etree import ElementTree

from ulpfuzz.findings.known import Status

from . import words
from .summary import Record, fails

_OUTCOMES = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def _test(suite: ElementTree.Element, group: str, name: str) -> ElementTree.Element:
    names = {"classname": words.printable(group), "name": words.printable(name)}
    return ElementTree.SubElement(suite, "testcase", names)


def _finding(suite: ElementTree.Element, summary: Record, finding: Record) -> None:
    test = _test(suite, f"{finding['backend']}.{finding['op']}", finding["id"])
    if finding["status"] == Status.FIXED:
        return
    message = words.printable(f"{finding['status']}: {words.recorded_headline(finding)}", 500)
    if not fails(summary, finding):
        ElementTree.SubElement(test, "skipped", message=message)
        return
    failure = ElementTree.SubElement(test, "failure", message=message, type=finding["kind"])
    lines = message, *words.recorded_notes(finding), finding["repro"]
    failure.text = "\n".join(map(words.printable, lines))


def junit(summary: Record, cells: Sequence[Record]) -> bytes:
    root = ElementTree.Element("testsuites", name="ulpfuzz")
    suites: dict[str, ElementTree.Element] = {}

    def suite(name: str) -> ElementTree.Element:
        if name not in suites:
            suites[name] = ElementTree.SubElement(root, "testsuite", name=words.printable(name))
        return suites[name]

    for finding in summary["findings"]:
        _finding(suite(finding["backend"]), summary, finding)
    compared: defaultdict[tuple[str, str], int] = defaultdict(int)
    for cell in cells:
        compared[cell["backend"], cell["op"]] += cell["compared"]
    failing = {(f["backend"], f["op"]) for f in summary["findings"] if fails(summary, f)}
    for (backend, op), count in compared.items():
        if count and (backend, op) not in failing:
            _test(suite(backend), f"{backend}.{op}", "nothing new")
    whole = _test(suite("ulpfuzz"), "ulpfuzz", "the run is complete")
    if not summary["complete"]:
        ElementTree.SubElement(whole, "error", message="it ended early, or compared nothing")
    for element in (*suites.values(), root):
        tags = Counter(inner.tag for inner in element.iter())
        element.set("tests", str(tags["testcase"]))
        element.attrib |= {name: str(tags[tag]) for name, tag in _OUTCOMES.items()}
    del root.attrib["skipped"]  # JUnit's schema allows it only on a suite.
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True)) + b"\n"
