"""Every fenced block has a test, and every link leads somewhere."""

import importlib
import unittest
from pathlib import Path

from pages import BLOCKS, CHECKOUT, PAGES, RUN, Page


def is_broken(link):
    if "://" in link.text:
        return False
    name, _, anchor = link.text.partition("#")
    page = CHECKOUT / link.page
    target = (page.parent / name).resolve() if name else page
    if not target.exists() or not target.is_relative_to(CHECKOUT):
        return True
    page = PAGES.get(target.relative_to(CHECKOUT).as_posix())
    return bool(anchor) and not (page and anchor in page.anchors)


class Pages(unittest.TestCase):
    def assert_none(self, problems):
        self.assertFalse(problems, "\n" + "\n".join(problems))

    def test_every_block_is_run(self):
        for script in Path(__file__).parent.glob("test_*.py"):
            importlib.import_module(script.stem)
        self.assert_none(
            [f"{b}: no test runs this '{b.language}' block" for b in BLOCKS if b not in RUN]
        )

    def test_links_resolve(self):
        links = [link for page in PAGES.values() for link in page.links]
        self.assert_none([f"{link}: no {link.text}" for link in links if is_broken(link)])

    def test_the_readme_links_to_every_page(self):
        linked = {link.text.partition("#")[0] for link in PAGES["README.md"].links}
        self.assert_none(sorted(PAGES.keys() - linked - {"README.md"}))

    def test_reading_a_page(self):
        page = Page(
            "docs/cli.md",
            "# The `-p` flag\n\n1. Step\n\n   ~~~sh\n   # no heading\n   ~~~\n\n"
            "| A | B |\n|---|---|\n| `a\\|b` | `f[0](x)` [x](builds.md#make) |\n\n"
            "[y](builds.md#maek) [z](biulds.md)\n",
        )
        (block,) = page.blocks
        self.assertEqual((block.section, block.line), ("docs/cli.md#the--p-flag", 6))
        self.assertEqual((block.language, block.text), ("sh", "# no heading\n"))
        self.assertEqual([(s.line, s.text) for s in page.column("B")], [(11, "f[0](x)")])
        self.assertEqual([is_broken(link) for link in page.links], [False, True, True])
