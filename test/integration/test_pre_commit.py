"""The hooks, under the real pre-commit."""

import os
import shutil

from scratch import CHECKOUT, TOOL, UNRELATED, ScratchTest
from test_options import IN_MACRO


class Hooks(ScratchTest):
    def setUp(self):
        super().setUp()
        self.env["PATH"] = f"{TOOL.parent}{os.pathsep}{self.env['PATH']}"
        self.env["PRE_COMMIT_HOME"] = str(self.outer / "pre-commit")
        shutil.copy(CHECKOUT / ".pre-commit-hooks.yaml", self.root)
        self.commit()
        hooks = shutil.copytree(self.root, self.outer / "hooks")
        revision = self.call("git", "rev-parse", "HEAD").out.strip()
        self.write(
            ".pre-commit-config.yaml",
            f"repos:\n- repo: {hooks}\n  rev: '{revision}'\n"
            "  hooks: [{id: attnquant}, {id: attnquant-check}]\n",
        )
        self.write(".gitignore", "build\n")
        self.commit()

    def hook(self, name, staged, status):
        self.call("git", "reset", "-q")
        self.call("git", "add", *staged)
        return self.call("pre-commit", "run", name, status=status).out

    def test_staging_either_half_rewrites_the_class(self):
        for half in ("src/attention.h", "src/attention.cpp"):
            self.split_class()
            self.assertIn("pending", self.hook("attnquant-check", [half], status=1))
            self.assert_split_class_untouched()
            self.assertIn("files were modified", self.hook("attnquant", [half], status=1))
            self.assert_split_class_rewritten()
        self.hook("attnquant", ["src"], status=0)
        self.hook("attnquant-check", ["src"], status=0)

    def test_unrelated_files_pass_in_silence_but_findings_show(self):
        self.write("other.cpp", UNRELATED)
        self.write("loose.cpp", IN_MACRO)
        self.split_class("other.cpp", "loose.cpp")
        self.assertNotIn("attnquant: ", self.hook("attnquant", ["other.cpp"], status=0))
        self.assertRegex(
            self.hook("attnquant", ["loose.cpp"], status=0), r"loose.cpp:3:\d+: warning"
        )
        self.assert_split_class_untouched()
