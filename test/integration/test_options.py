"""The modes and options of the command line."""

import json
import os
import pty
import subprocess

from scratch import FLAGS, HEADER, INLINE, SOURCE, TOOL, TORCH, UNRELATED, ScratchTest, module

IN_MACRO = """\
#include <torch/torch.h>
#define ATTEND(x) torch::scaled_dot_product_attention(x + x, x + x, x + x)
torch::Tensor loose(torch::Tensor x) { return ATTEND(x); }
"""


class Modes(ScratchTest):
    def test_diff_changes_nothing_and_applies_from_any_folder(self):
        self.split_class()
        diff = self.tool("attention.cpp", cwd="src").stdout
        self.assert_split_class_untouched()
        self.call("git", "apply", input=diff)
        self.assert_split_class_rewritten()
        self.assertEqual(self.tool("-p", "build").out, "")

    def test_check(self):
        self.split_class()
        result = self.tool("-p", "build", "--check", status=1)
        self.assertRegex(result.err, r"src/attention.cpp:4:\d+: warning: .* pending")
        self.assert_split_class_untouched()
        self.tool("-p", "build", "--in-place")
        self.tool("-p", "build", "--check")

    def test_export_fixes(self):
        for ending in ("\n", "\r\n"):
            self.split_class()
            self.write("src/attention.h", HEADER.replace("\n", ending))
            self.write("src/attention.cpp", SOURCE.replace("\n", ending))
            expected = self.tool("-p", "build", "--print").out
            self.assertEqual(self.tool("-p", "build", "--export-fixes", "fixes/a.yaml").out, "")
            self.call("clang-apply-replacements", "fixes")
            self.assert_split_class_rewritten()
            names = ["src/attention.cpp", "src/attention.h"]
            self.assertEqual(self.tool("--print", *names).out, expected)

    def test_revert_combines_with_the_modes(self):
        self.split_class()
        self.tool("-p", "build", "--revert", "--check")
        self.tool("-p", "build", "-i")
        self.tool("-p", "build", "--revert", "--check", status=1)
        self.call("git", "apply", input=self.tool("src/attention.h", "--revert").stdout)
        self.assert_split_class_untouched()
        self.tool("-p", "build", "-i")
        self.tool("src/attention.cpp", "--revert", "-i")
        self.assert_split_class_untouched()

    def test_report(self):
        self.split_class("loose.cpp")
        self.write("loose.cpp", IN_MACRO)
        report = json.loads(self.tool("-p", "build", "--report", "-").out)
        sites = {site["status"]: site for site in report["sites"]}
        self.assertEqual(report["version"], 1)
        site = sites["rewritten"]
        self.assertEqual(
            [site["owner"], site["function"], site["form"]], ["AttentionImpl", "forward", "matmul"]
        )
        self.assertEqual(site["score"], {"file": "src/attention.cpp", "line": 4})
        self.assertEqual(site["context"], {"file": "src/attention.cpp", "line": 5})
        self.assertEqual(site["operands"]["k"], {"quantizer": "k_bmm_quantizer", "text": "k"})
        self.assertEqual(sites["skipped"]["finding"], report["findings"][0])

        self.assertIn("diff --git", self.tool("-p", "build", "--report", "report.json").out)
        self.assertEqual(json.loads(self.read("report.json")), report)

    def test_strict(self):
        self.write("loose.cpp", IN_MACRO)
        self.write("fine.cpp", INLINE)
        self.assertRegex(self.alone("loose.cpp").err, r"^loose.cpp:3:\d+: warning: .* \[[a-z-]+\]")
        self.alone("loose.cpp", "--strict", status=1)
        self.alone("fine.cpp", "--strict")

    def test_link_hint_comes_only_without_the_runtime(self):
        self.write("a.cpp", INLINE)
        self.write("b.cpp", INLINE)
        hint = "target_link_libraries(your_target PUBLIC attnquant::runtime)"
        self.assertIn(hint, self.tool("-i", "a.cpp", "--", f"-I{TORCH}").err)
        self.assertNotIn(hint, self.alone("-i", "b.cpp").err)

    def test_threads_do_not_change_the_output(self):
        names = [f"m{index}.cpp" for index in range(12)]
        for index, name in enumerate(names):
            self.write(name, "#include <torch/torch.h>\n" + module(f"Layer{index}"))
        self.database(*names)
        serial, parallel = (self.tool("-p", "build", "--explain", jobs) for jobs in ("-j1", "-j8"))
        self.assertEqual(serial.out.count("diff --git"), len(names))
        self.assertEqual((serial.out, serial.err), (parallel.out, parallel.err))

    def test_progress_shows_on_a_terminal(self):
        self.write("a.cpp", INLINE)
        self.alone("a.cpp")
        # A pipe in place of the cache's entry stalls the run for as long as the test likes.
        (entry,) = self.cache.glob("llvmcache-*")
        entry.unlink()
        os.mkfifo(entry)
        ours, theirs = pty.openpty()
        command = [TOOL, "a.cpp", "--check", "--", *FLAGS]
        with subprocess.Popen(command, cwd=self.root, env=self.env, stderr=theirs) as process:
            os.close(theirs)
            shown = os.read(ours, 4096)
            process.kill()
        os.close(ours)
        self.assertIn(b"attnquant: parsing 0/1", shown)


class Scope(ScratchTest):
    def owners(self, *options, file="a.cpp"):
        sites = json.loads(self.alone(file, "--report", "-", *options).out)["sites"]
        return [site["owner"] for site in sites if site["status"] == "rewritten"]

    def test_classes(self):
        classes = module("Encoder") + module("Decoder")
        self.write("a.cpp", f"#include <torch/torch.h>\nnamespace net {{\n{classes}}}\n")
        self.assertEqual(self.owners("--class", "^net::Enc"), ["net::Encoder"])
        self.assertEqual(self.owners("--exclude-class=Encoder"), ["net::Decoder"])
        self.assertEqual(len(self.owners("--class=Enc", "--class=Dec")), 2)

    def test_exclude(self):
        name = "vendor/lib/a.cpp"
        self.write(name, INLINE)
        for glob in ("vendor", "vendor/", "./vendor/*", "*/a.cpp", "a.{cc,cpp}", self.root / name):
            self.assertEqual(self.owners("--strict", "--exclude", glob, file=name), [], glob)
        for glob in ("vend", "*.h", self.root.name):
            self.assertEqual(self.owners("--exclude", glob, file=name), ["AttentionImpl"], glob)

    def test_only_files_of_the_project_are_edited(self):
        self.write("build/CMakeCache.txt", "")
        self.write("module/.git", "gitdir: ../.git/modules/module\n")
        for folder, reason in [
            ("build", "in the build tree"),
            ("module", "in the git submodule"),
            ("../elsewhere", "outside the root"),
        ]:
            name = f"{folder}/deep/a.cpp"
            self.write(name, INLINE)
            self.assertIn(reason, self.alone("-i", "--strict", name, status=1).err)
            self.assertEqual(self.read(name), INLINE)
            self.alone("-i", name, "--root", folder)
            self.assert_wrapped(name)

    def test_a_build_among_the_sources_locks_nothing(self):
        self.write("sub/CMakeCache.txt", "")
        self.write("sub/CMakeLists.txt", "")
        self.write("sub/a.cpp", INLINE)
        self.assertEqual(self.owners(file="sub/a.cpp"), ["AttentionImpl"])


class Mistakes(ScratchTest):
    def test_each_names_its_cause(self):
        self.write("a.cpp", UNRELATED)
        for arguments, message in [
            (["--bogus"], "Unknown command line argument"),
            ([], "name a file"),
            (["gone.cpp"], "no such file: gone.cpp"),
            (["."], "is a folder"),
            (["a.cpp", "-i", "--check"], "only one of"),
            (["a.cpp", "--print", "--report=-"], "stdout"),
            (["a.cpp", "--class=("], "--class '(' is not a regular expression"),
            (["a.cpp", "--exclude=["], "--exclude '[' is not a glob"),
            (["a.cpp", "--root=gone"], "--root gone is not a folder"),
            (["a.cpp", "--report=a.cpp/report.json"], "cannot"),
            (["a.cpp", "--output-dir=."], "holds sources"),
            (["a.cpp", "-j", "many"], "'many' value invalid"),
        ]:
            self.assertIn(message, self.alone(*arguments, status=2).err)
        self.assertEqual(self.read("a.cpp"), UNRELATED)

    def test_a_full_stdout_is_an_error(self):
        self.write("a.cpp", INLINE)
        result = self.call(
            "sh", "-c", '"$@" >/dev/full', "sh", TOOL, "a.cpp", "--", *FLAGS, status=2
        )
        self.assertIn("cannot write to stdout", result.err)
