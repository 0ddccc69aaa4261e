"""Reads the README and the manual, and keeps track of which samples a test runs."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
FENCE = re.compile(r"^[ >]*(```+|~~~+) *(\S*).*\n((?s:.*?))^[ >]*\1 *$", re.M)
SPAN = re.compile(r"`([^`]+)`")
TABLE = re.compile(r"(^\|.*\n)+", re.M)


@dataclass(frozen=True)
class Sample:
    """A fenced block, or a span of code in the text."""

    page: str
    line: int  # Of its text.
    heading: str  # The anchor of the heading above it.
    text: str
    language: str = ""

    @property
    def section(self):
        return f"{self.page}#{self.heading}"

    def __str__(self):
        return f"{self.page}:{self.line}"


def cells(row):
    return [cell.strip() for cell in re.split(r"(?<!\\)\|", row)[1:-1]]


def blank(match):
    return re.sub(".", " ", match[0])


class Page:
    def __init__(self, name, text):
        self.name = name
        # Offsets are the same in the text and in the prose.
        self.prose = FENCE.sub(blank, text)
        self.anchors = {}
        for heading in re.finditer(r"^#+ (.*)", self.prose, re.M):
            anchor = plain = re.sub(r"[^\w -]", "", heading[1].lower()).replace(" ", "-")
            repeats = 0
            while anchor in self.anchors:
                repeats += 1
                anchor = f"{plain}-{repeats}"
            self.anchors[anchor] = heading.start()
        self.blocks = [
            self.sample(fence.start(3), textwrap.dedent(fence[3]), fence[2])
            for fence in FENCE.finditer(text)
        ]
        self.spans = [
            self.sample(span.start(), span[1].replace("\n", " "))
            for span in SPAN.finditer(self.prose)
        ]
        self.links = [
            self.sample(link.start(), link[1])
            for link in re.finditer(r"\]\(([^)\s]+)", SPAN.sub(blank, self.prose))
        ]

    def sample(self, offset, text, language=""):
        above = [anchor for anchor, start in self.anchors.items() if start <= offset]
        line = self.prose.count("\n", 0, offset) + 1
        return Sample(self.name, line, above[-1] if above else "", text, language)

    def column(self, title):
        """The spans in all table columns of that title."""
        for table in TABLE.finditer(self.prose):
            titles = cells(table[0].splitlines()[0])
            for row in list(re.finditer(".+", table[0]))[2:] if title in titles else []:
                for text in SPAN.findall(cells(row[0])[titles.index(title)]):
                    yield self.sample(table.start() + row.start(), text)


PAGES = {
    name: Page(name, (CHECKOUT / name).read_text(encoding="utf-8"))
    for path in [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/**/*.md"))]
    for name in [path.relative_to(CHECKOUT).as_posix()]
}
BLOCKS = [block for page in PAGES.values() for block in page.blocks]
SPANS = [span for page in PAGES.values() for span in page.spans]
RUN = set()
NEED_WHEEL = [
    "docs/builds.md#python-extensions",
    "docs/builds.md#the-runtime-without-cmake",
    "docs/builds.md#pre-commit",
]


def needs_wheel(sample):
    return sample.page == "docs/tutorial.md" or sample.section in NEED_WHEEL


def blocks(language, section=None):
    """Without a section, all but those that need the wheel."""
    return [
        block
        for block in BLOCKS
        if block.language == language
        and (block.section == section if section else not needs_wheel(block))
    ]


def wording(line):
    """The line without the numbers and names that depend on the model."""
    return re.sub(r"\S*(\d|_quantizer)\S*", "#", line).split()


def column(title):
    return [span for page in PAGES.values() for span in page.column(title)]


class runs:
    """Turns a method that takes a sample into one test for each of `samples`."""

    def __init__(self, samples):
        self.samples = samples

    def __call__(self, method):
        assert self.samples, f"the pages have no sample for {method.__name__}"
        self.method = method
        return self

    def __set_name__(self, case, name):
        delattr(case, name)
        RUN.update(self.samples)
        for index, sample in enumerate({s.text: s for s in self.samples}.values()):
            setattr(case, f"{name}_{index} at {sample}", lambda it, s=sample: self.method(it, s))
