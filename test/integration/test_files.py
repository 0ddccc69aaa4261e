"""Editing files as they really are, and when things go wrong."""

import fcntl
import json
import os
import resource
import subprocess
import time
from pathlib import Path

from scratch import BODY, FLAGS, HEADER, INLINE, PARAMETERS, SOURCE, TOOL, ScratchTest, module


class Editing(ScratchTest):
    def test_a_header_reached_in_many_ways_is_edited_once(self):
        self.write("include/attention.h", "#pragma once\n" + INLINE)
        (self.root / "include/alias.h").symlink_to("attention.h")
        (self.root / "linked").symlink_to("include")
        ways = ["attention.h", "alias.h", "../include/attention.h", "../linked/attention.h"]
        ways.append("../src/../linked/alias.h")
        for index, way in enumerate(ways):
            self.write(f"src/{index}.cpp", f'#include "{way}"\n')
        self.database(*(self.entry(f"src/{index}.cpp", "-I../include") for index in range(5)))
        self.assertIn("1 site: 1 rewritten", self.tool("-p", "build", "-i").err)
        self.assert_members("include/attention.h")
        self.assert_wrapped("include/attention.h")

    def test_link_and_mode_stay(self):
        target = self.write("real/a.cpp", INLINE)
        target.chmod(0o750)
        (self.root / "a.cpp").symlink_to("real/a.cpp")
        self.alone("-i", "a.cpp")
        self.assert_wrapped("real/a.cpp")
        self.assertEqual((self.root / "a.cpp").readlink(), Path("real/a.cpp"))
        self.assertEqual(target.stat().st_mode & 0o777, 0o750)

    def test_bytes_stay_however_the_file_was_saved(self):
        def commented(word, encoding):
            return lambda text: text.replace(b"(-1), v", b"(-1), /*%s*/ v" % word.encode(encoding))

        def comment_in_operand(text):
            return text.replace(b"matmul(q,", b"matmul(q./*\xe9*/transpose(0, 1),")

        self.write("a.cpp", INLINE)
        clean = self.alone("--print", "a.cpp").stdout
        for label, save in {
            "CRLF": lambda text: text.replace(b"\n", b"\r\n"),
            "tabs": lambda text: text.replace(b"  ", b"\t"),
            "BOM": lambda text: b"\xef\xbb\xbf" + text,
            "no final newline": lambda text: text.rstrip(),
            "Latin-1": commented("clé", "latin-1"),
            "GBK": commented("注意力", "gbk"),
        }.items():
            with self.subTest(label):
                path = self.write("a.cpp", save(INLINE.encode()))
                self.call("git", "apply", input=self.alone("a.cpp").stdout)
                self.assertEqual(path.read_bytes(), save(clean))
                self.alone("-i", "--revert", "a.cpp")
                self.assertEqual(path.read_bytes(), save(INLINE.encode()))
                self.alone("-i", "a.cpp")
                self.assertEqual(path.read_bytes(), save(clean))

        self.write("a.cpp", comment_in_operand(INLINE.encode()))
        report = json.loads(self.alone("--report=-", "a.cpp").stdout.decode("utf-8"))
        self.assertIn("\ufffd", report["sites"][0]["operands"]["q"]["text"])

    def test_an_odd_name_survives_the_diff(self):
        name = 'a "b"\tc é.cpp'
        self.write(name, INLINE)
        self.call("git", "apply", input=self.alone(name).stdout)
        self.assert_wrapped(name)

    def test_three_classes_get_one_include_inside_the_guard(self):
        classes = "".join(module(name) for name in "ABC")
        start = "#ifndef A_H\n#define A_H\n#if 1\n#include <torch/torch.h>\n#endif\n"
        self.write("a.h", f"{start}namespace net {{\n{classes}}}\n#endif\n")
        self.alone("-i", "a.h")
        self.assert_members("a.h", classes=3)
        before = self.read("a.h").split("#include <attnquant")[0]
        self.assertIn("#define A_H", before)
        self.assertEqual(before.count("#if") - before.count("#endif"), 1)
        self.assertNotIn("namespace", before)

    def test_macros(self):
        attend = "torch::matmul(torch::matmul(q, k.transpose(-2, -1)).softmax(-1), v)"
        start = f"#include <torch/torch.h>\n#define ATTEND {attend}\n#define SAME(x) x\n"
        self.write("body.cpp", start + module(body="return ATTEND;\n"))
        result = self.alone("body.cpp")
        self.assertEqual(result.out, "")
        self.assertRegex(result.err, r"warning: .*macro")
        self.write("argument.cpp", start + module(body=f"return SAME({attend});\n"))
        self.alone("-i", "argument.cpp")
        self.assert_wrapped("argument.cpp")
        self.assert_compiles("argument.cpp")

    def test_a_template_with_a_dependent_base(self):
        layer = module("Attn").replace("torch::nn::Module", "Base<T>")
        self.write(
            "a.cpp",
            "#include <torch/torch.h>\ntemplate <class T> struct Base : torch::nn::Module {};\n"
            f"template <class T>\n{layer}"
            "template struct Attn<float>;\ntemplate struct Attn<int>;\n",
        )
        self.alone("-i", "a.cpp")
        self.assert_members("a.cpp")
        self.assert_wrapped("a.cpp")
        self.assert_compiles("a.cpp")

    def arms(self):
        sdpa = "return torch::scaled_dot_product_attention(q, k, v);"
        body = f"#ifdef USE_SDPA\n{sdpa}\n#else\n{BODY}#endif\n"
        self.write("a.cpp", "#include <torch/torch.h>\n" + module(body=body))

    def test_the_other_arm_reuses_the_members(self):
        self.arms()
        self.assertRegex(self.alone("-i", "a.cpp").err, r"a.cpp:[45]:\d+: warning")
        self.assert_wrapped("a.cpp")
        self.alone("-i", "a.cpp", flags=["-DUSE_SDPA"])
        self.assert_wrapped("a.cpp", sites=2)
        self.assert_members("a.cpp")

    def test_a_source_listed_with_both_flags(self):
        self.arms()
        self.database("a.cpp", self.entry("a.cpp", "-DUSE_SDPA"))
        self.tool("-i", "a.cpp")
        self.assert_wrapped("a.cpp", sites=2)
        self.assert_members("a.cpp")
        self.assert_compiles("a.cpp")
        self.assert_compiles("a.cpp", "-DUSE_SDPA")


class Trouble(ScratchTest):
    def start_while_locked(self, count):
        """Starts runs, and returns when all have parsed and wait to write."""
        lock = os.open(self.root / "src", os.O_RDONLY)
        fcntl.flock(lock, fcntl.LOCK_EX)
        command = [TOOL, "-i", "src/attention.cpp", "--", *FLAGS]
        runs = [
            subprocess.Popen(
                command, cwd=self.root, env=self.env, stderr=subprocess.PIPE, text=True
            )
            for _ in range(count)
        ]
        for run in runs:
            while "lock" not in Path(f"/proc/{run.pid}/wchan").read_text():
                self.assertIsNone(run.poll())
                time.sleep(0.01)
        return lock, runs

    def test_two_runs_at_once(self):
        self.split_class()
        lock, runs = self.start_while_locked(2)
        os.close(lock)
        for run in runs:
            errors = run.communicate()[1]
            self.assertEqual(run.returncode, 0, errors)
        self.assert_split_class_rewritten()

    def test_a_file_saved_between_parse_and_write(self):
        self.split_class()
        lock, (run,) = self.start_while_locked(1)
        self.write("src/attention.cpp", SOURCE + "// saved\n")
        os.close(lock)
        self.assertIn("attention.cpp changed after it was parsed", run.communicate()[1])
        self.assertEqual(run.returncode, 2)
        self.assertEqual(self.read("src/attention.cpp"), SOURCE + "// saved\n")
        self.assertEqual(self.read("src/attention.h"), HEADER)

    def test_a_read_only_file(self):
        self.split_class()
        header = self.root / "src/attention.h"
        header.chmod(0o444)
        self.assertIn("attention.h is read-only", self.tool("-p", "build", "-i", status=2).err)
        self.assert_split_class_untouched()
        header.chmod(0o644)
        self.tool("-p", "build", "-i")
        self.assert_split_class_rewritten()

    def test_no_room_to_write(self):
        def limit():
            resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))

        self.split_class()
        result = self.tool("-p", "build", "-i", status=2, preexec_fn=limit)
        self.assertRegex(result.err, r"cannot write .*attention.h: .*no file was changed")
        self.assert_split_class_untouched()

    def test_the_next_run_completes_a_killed_one(self):
        self.split_class()
        self.tool("-p", "build", "-i")
        self.write("src/attention.cpp", SOURCE)
        draft = self.write("src/.attention.cpp.attnquant-draft", "half a fi")
        self.assert_compiles("src/attention.cpp")
        self.tool("-p", "build", "-i")
        self.assert_split_class_rewritten()
        self.assertFalse(draft.exists())

    def test_a_unit_that_does_not_compile(self):
        broken = INLINE + "int broken = undeclared;\n"
        self.write("bad.cpp", broken)
        self.write("good.cpp", "#include <torch/torch.h>\n" + module("Good"))
        self.database("bad.cpp", "good.cpp")
        result = self.tool("-p", "build", "-i", status=2)
        self.assertRegex(result.err, r"bad.cpp:9:14: error: use of undeclared identifier")
        self.assertEqual(self.read("bad.cpp"), broken)
        self.assert_wrapped("good.cpp")

    def test_a_class_with_a_part_that_does_not_compile(self):
        self.split_class("src/more.cpp")
        header = HEADER.replace("};", f"  torch::Tensor more({PARAMETERS});\n}};")
        self.write("src/attention.h", header)
        self.write("src/more.cpp", SOURCE.replace("forward", "more") + "oops\n")
        self.tool("-p", "build", "-i", status=2)
        self.assertEqual(self.read("src/attention.h"), header)
        self.assertEqual(self.read("src/attention.cpp"), SOURCE)
