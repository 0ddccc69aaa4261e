"""include_order.py passes a layered tree, and names each kind of violation."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).with_name("include_order.py")
LAYERED = {
    "low/a.h": '#include <vector>\n#include "low/inner/b.h"',
    "low/inner/b.h": "",
    "left/c.h": '#include "low/a.h"',
    "right/d.h": '#include "low/a.h"',
}


def check(files):
    with tempfile.TemporaryDirectory() as root:
        for name, text in files.items():
            path = Path(root, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        command = [sys.executable, SCRIPT, root, "low", "left,right", "--private", "low/inner"]
        return subprocess.run(command, capture_output=True, text=True)


class IncludeOrder(unittest.TestCase):
    def test_a_layered_tree_passes(self):
        result = check(LAYERED)
        self.assertEqual((result.returncode, result.stderr), (0, ""))

    def test_each_violation_is_named(self):
        for name, text, message in [
            ("low/e.cpp", '\n#include "left/c.h"', "low/e.cpp:2: includes left/c.h"),
            ("low/e.cpp", '#include "../left/c.h"', "left does not come before low"),
            ("low/e.cpp", "#  include <left/c.h>", "left does not come before low"),
            ("left/e.cpp", '#include "right/d.h"', "right does not come before left"),
            ("right/e.cpp", '#include "left/c.h"', "left does not come before right"),
            ("left/e.cpp", '#include "low/inner/b.h"', "private to low"),
            ("new/e.cpp", "", "new is not in the list"),
            ("e.cpp", "", "e.cpp is not in the list"),
        ]:
            with self.subTest(name=name, text=text):
                result = check(LAYERED | {name: text})
                self.assertEqual(result.returncode, 1)
                self.assertIn(message, result.stderr)

    def test_a_missing_folder_fails(self):
        result = check({})
        self.assertEqual(result.returncode, 1)
        self.assertIn("low: this layer has no folder", result.stderr)
        self.assertIn("low/inner: this private folder does not exist", result.stderr)
