"""Follows the manual's steps for adding an annotator, and runs the tool that results."""

import json
import shlex
from pathlib import Path

from pages import blocks, runs
from scratch import BUILD
from user import SETTINGS, TORCH_FLAGS, UserTest, link_flags


class Annotator(UserTest):
    def build_tool(self, code):
        database = json.loads((BUILD / "compile_commands.json").read_text())
        (entry,) = (each for each in database if each["file"].endswith("Annotate/Layers.cpp"))
        compiler, *flags = shlex.split(entry["command"])
        source, compiled, tool = self.write("added.cpp", code), self.root / "added.o", "./added"
        flags = flags[: flags.index("-o")]
        self.call(compiler, *flags, "-c", source, "-o", compiled, cwd=entry["directory"])
        objects = SETTINGS["tool_objects"].split(";")
        folders = {Path(name).parent for name in objects}
        self.call(
            compiler, compiled, *objects, *link_flags(*folders), "-pthread", "-ldl", "-o", tool
        )
        return tool

    @runs(blocks("cpp", "docs/annotators.md#adding-an-annotator"))
    def test_wraps_and_reverts(self, sample):
        tool = self.build_tool(
            '#include "Annotate/Annotator.h"\nnamespace attnquant {\n'
            f'#line {sample.line} "{sample.page}"\n{sample.text}}}\n'
        )
        original = self.read("src/attention.cpp")
        files = ["src/attention.cpp", "--", *TORCH_FLAGS]
        self.call(tool, "--ops=softmax", "-i", *files)
        self.assertIn("softmax_quantizer(scores.softmax(-1))", self.read("src/attention.cpp"))
        self.assertIn("TensorQuantizer softmax_quantizer{", self.read("src/attention.h"))
        self.call(tool, "--ops=softmax", "--check", *files)
        self.call(tool, "--revert", "-i", *files)
        self.assertEqual(self.read("src/attention.cpp"), original)
