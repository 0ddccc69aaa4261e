"""Takes many samples through the tool and the oracle in one unit, and gives each an outcome."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum

from generator.sample import PREAMBLE
from oracle import execute

MARKER = re.compile(r"^namespace sample\d+ \{\n", re.M)


class Outcome(Enum):
    REWRITTEN = "rewritten right"
    REPORTED = "reported"
    WRONG_EDIT = "wrong edit"
    SILENT_MISS = "silent miss"
    LEFT_ALONE = "look-alike left alone"
    DISTURBED = "look-alike touched or warned about"
    TOOL_FAILED = "tool failed"
    BROKEN = "fault of the generator"
    UNPLACEABLE = "cache that cannot be placed, and is said so"
    DECODED = "packed cache that a decoding step decodes"


ACCEPTABLE = {Outcome.REWRITTEN, Outcome.REPORTED, Outcome.LEFT_ALONE, Outcome.UNPLACEABLE}


class ToolFailed(Exception):
    pass


@dataclass
class Pass:
    """What one run of the tool made of one sample."""

    text: str
    findings: list = field(default_factory=list)

    def warnings(self):
        return {finding["id"] for finding in self.findings if finding["severity"] != "remark"}

    def said(self):
        return [f"{f['severity']}: {f['message']} [{f['id']}]" for f in self.findings]


def unit_of(texts):
    return PREAMBLE + "".join(f"namespace sample{n} {{\n{text}}}\n" for n, text in enumerate(texts))


class Checker:
    def __init__(self, tool, oracle):
        self.tool, self.oracle = tool, oracle

    def run_tool(self, unit, *options):
        """Edits the unit. Returns the text above the samples, and a Pass for each of them."""
        before = unit.read_text()
        report = unit.with_suffix(".json")
        report.unlink(missing_ok=True)
        command = [*self.tool, "-i", "-j1", f"--root={unit.parent}", f"--report={report}", *options]
        result = execute(*command, unit, "--", *self.oracle.torch_flags)
        if result.returncode or not report.exists():
            errors = re.findall(r"error: .*", result.stderr) or result.stderr.splitlines()
            raise ToolFailed(" ".join([*options, f"status {result.returncode}", *errors[:1]]))
        findings = defaultdict(list)
        for finding in json.loads(report.read_text())["findings"]:
            above = "".join(before.splitlines(keepends=True)[: finding["line"]])
            findings[max(len(MARKER.findall(above)) - 1, 0)].append(finding)
        head, *texts = MARKER.split(unit.read_text())
        return head, [Pass(text.removesuffix("}\n"), findings[n]) for n, text in enumerate(texts)]

    def there_and_back(self, unit, *options):
        """The samples' rewrites, second runs and reverts."""
        head, first = self.run_tool(unit, *options)
        head_again, second = self.run_tool(unit, *options)
        head_reverted, reverted = self.run_tool(unit, "--revert")
        if (head_again, head_reverted) != (head, PREAMBLE):
            raise ToolFailed("a second run or --revert leaves other includes")
        return first, second, reverted

    def runs(self, unit):
        return self.there_and_back(unit)

    def passes(self, samples, folder):
        """For each sample a Pass from each of the runs, or the failure that it causes."""
        unit = folder / "unit.cpp"
        unit.write_text(unit_of(sample.text for sample in samples))
        try:
            return list(zip(*self.runs(unit), strict=True))
        except ToolFailed as failure:
            if len(samples) == 1:
                return [failure]
            half = len(samples) // 2
            return self.passes(samples[:half], folder) + self.passes(samples[half:], folder)

    def check(self, samples, folder):
        """For each sample, its outcome and the lines that explain it."""
        all_passes = self.passes(samples, folder)
        pairs = []
        for sample, passes in zip(samples, all_passes, strict=True):
            is_edited = not isinstance(passes, ToolFailed) and passes[0].text != sample.text
            pairs.append((sample, passes[0].text if is_edited else None))
        verdicts = iter(self.oracle.judge([pair for pair in pairs if pair[0].truth], folder))
        return [
            classify(sample, passes, next(verdicts) if sample.truth else "")
            for sample, passes in zip(samples, all_passes, strict=True)
        ]


def unsteadiness(sample, first, second, reverted):
    """What is wrong with the second run or the revert, as lines."""
    if second.text != first.text:
        return ["a second run changes it"]
    if second.warnings() - first.warnings():
        return ["a second run has a new warning", *second.said()]
    if reverted.text != sample.text:
        return ["--revert does not give back the bytes", *reverted.said()]
    return []


def classify(sample, passes, verdict):
    word, _, reason = verdict.partition(": ")
    if word == "broken":
        return Outcome.BROKEN, [reason]
    if isinstance(passes, ToolFailed):
        return Outcome.TOOL_FAILED, [str(passes)]
    first = passes[0]
    if not sample.truth:
        if first.text != sample.text:
            return Outcome.DISTURBED, ["it was edited", *first.said()]
        return (Outcome.DISTURBED, first.said()) if first.warnings() else (Outcome.LEFT_ALONE, [])
    if word == "wrong":
        return Outcome.WRONG_EDIT, [reason, *first.said()]
    if fault := unsteadiness(sample, *passes):
        return Outcome.WRONG_EDIT, fault
    if word == "right":
        return Outcome.REWRITTEN, first.said() if first.warnings() else []
    return (Outcome.REPORTED, first.said()) if first.findings else (Outcome.SILENT_MISS, [])
