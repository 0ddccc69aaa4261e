"""Nothing is written that does not compile, and only the guilty classes pay for that."""

import json

from scratch import BODY, HEADER, INLINE, PARAMETERS, TORCH, ScratchTest, module

START = "#include <torch/torch.h>\n#include <type_traits>\n"


def plain(name):
    return f"struct {name} {{\n  torch::Tensor forward({PARAMETERS}) {{\n{BODY}  }}\n}};\n"


def pinned(name):
    """Code that any new member of the class breaks."""
    return f"static_assert(std::is_empty_v<{name}>);\n"


class VerifyTest(ScratchTest):
    def outcome(self, *arguments, **options):
        """Rewrites in place, and returns the rewritten classes and the findings."""
        report = json.loads(self.tool("-i", "--report=-", *arguments, **options).out)
        owners = {site["owner"] for site in report["sites"] if site["status"] == "rewritten"}
        return owners, report["findings"]

    def rewritten(self, text, *flags):
        """Also checks that the result compiles, and that a second run leaves it."""
        self.write("a.cpp", text)
        self.database(self.entry("a.cpp", *flags))
        owners, findings = self.outcome("-p", "build")
        self.assert_compiles("a.cpp", *flags)
        self.tool("-p", "build", "--check")
        self.assertEqual({each["id"] for each in findings} - {"does-not-compile"}, set())
        return owners


class OneUnit(VerifyTest):
    def test_every_mode_leaves_the_class_out(self):
        text = START + plain("Bad") + plain("Good") + pinned("Bad")
        self.write("a.cpp", text)
        line = text.count("\n")
        for mode, output in {
            "--explain": None,
            "--no-cache": None,
            "--print": None,
            "--export-fixes=-": None,
            "--output-dir=../mirror": "../mirror/a.cpp",
            "-i": "a.cpp",
        }.items():
            with self.subTest(mode):
                result = self.alone("a.cpp", mode, "--strict", status=1)
                self.assertRegex(
                    result.err,
                    r"a.cpp:3:1: warning: 'Bad' .* static assertion failed .*is_empty_v<Bad>.*"
                    rf"\[does-not-compile\]\na.cpp:{line}:15: note: the error is here",
                )
                self.assertIn("1 skipped; 1 finding;", result.err)
                written = self.read(output) if output else result.out
                self.assertEqual(written.count("TensorQuantizer q_bmm_quantizer"), 1)
        self.assert_compiles("a.cpp")
        self.alone("a.cpp", "--check")

    def test_many_classes(self):
        names = [f"C{number}" for number in range(40)]
        guilty = {"C0", "C7", "C8", "C39"}
        text = START + "".join(map(plain, names)) + "".join(map(pinned, sorted(guilty)))
        self.assertEqual(self.rewritten(text), set(names) - guilty)

    def test_an_error_inside_an_innocent_class(self):
        host = module("Host", pinned("Guest") + BODY)
        self.assertEqual(self.rewritten(START + plain("Guest") + host), {"Host"})

    def test_an_error_with_several_causes(self):
        classes = START + plain("A") + plain("B") + plain("C")
        either = "struct Both : A, C {};\n" + pinned("Both")
        self.assertEqual(self.rewritten(classes + either), {"B"})
        together = "static_assert(std::is_empty_v<A> || std::is_empty_v<C>);\n"
        self.assertEqual(self.rewritten(classes + together), {"A", "B"})

    def test_the_body_of_a_librarys_template(self):
        self.write(
            "../library/raw.h",
            "template <class T> void bytes(const T&) { static_assert(__is_empty(T)); }\n"
            "template <class T> void save(T* all) { [&](auto& one) { bytes(one); }(*all); }\n",
        )
        text = (
            START + "#include <raw.h>\n" + plain("A") + plain("B") + "void f(A a) { save(&a); }\n"
        )
        self.assertEqual(self.rewritten(text, "-isystem", str(self.outer / "library")), {"B"})

    def test_a_warning_that_clang_makes_an_error(self):
        narrowed = "int narrow(long n) { return int{n}; }\n"
        text = START + plain("A") + plain("B") + narrowed
        self.database("a.cpp")
        # The first narrowing is not the edit's doing, and the second is.
        self.write("a.cpp", text + "signed char size{alignof(A) * 99};\n")
        owners, findings = self.outcome("-p", "build")
        self.assertEqual((owners, [each["id"] for each in findings]), ({"B"}, ["does-not-compile"]))

    def test_cxx17_with_the_real_header(self):
        self.write("a.cpp", INLINE)
        flags = ["--", "-std=c++17", f"-I{TORCH}"]
        self.tool("a.cpp", "-i", "--strict", *flags)
        self.assert_wrapped("a.cpp")
        self.tool("a.cpp", "--check", *flags)
        self.tool("a.cpp", "--revert", "-i", *flags)
        self.assertEqual(self.read("a.cpp"), INLINE)

    def test_the_runtimes_header_does_not_compile(self):
        text = "#define placement 1\n" + INLINE + module("Other")
        self.write("a.cpp", text)
        result = self.tool("a.cpp", "-i", "--", f"-I{TORCH}")
        self.assertEqual(result.err.count("[does-not-compile]"), 2)
        self.assertEqual(self.read("a.cpp"), text)


class OtherUnits(VerifyTest):
    def test_a_unit_without_attention(self):
        self.write(
            "src/size.cpp", '#include "attention.h"\nstatic_assert(sizeof(AttentionImpl) == 8);\n'
        )
        self.write("src/other.cpp", INLINE.replace("AttentionImpl", "Other"))
        self.split_class("src/size.cpp", "src/other.cpp")
        for selection in (["src/attention.cpp"], ["--exclude=size.cpp"]):
            result = self.tool("-p", "build", "-i", *selection)
            self.assertIn("because src/size.cpp would not compile", result.err)
            self.assertEqual(self.read("src/attention.h"), HEADER)
        self.assert_wrapped("src/other.cpp")

    def test_a_unit_that_takes_the_header_for_a_system_header(self):
        self.write(
            "use.cpp", "#include <attention.h>\nstatic_assert(sizeof(AttentionImpl) == 8);\n"
        )
        self.split_class(self.entry("use.cpp", "-isystem", str(self.root / "src")))
        self.assertIn("[does-not-compile]", self.tool("-p", "build", "-i").err)
        self.assert_split_class_untouched()

    def test_a_unit_that_was_broken_is_not_the_edits_fault(self):
        self.write("typo.cpp", '#include "src/attention.h"\nint x = undeclared;\n')
        self.write("lost.cpp", '#include "src/attention.h"\n#include "generated.h"\n')
        self.write("kernel.cu", '#include "src/attention.h"\n')
        self.split_class("typo.cpp", "lost.cpp", "kernel.cu")
        result = self.tool("-p", "build", "-i", "--strict", "src/attention.cpp")
        for name, reason in (
            ("typo.cpp", "undeclared identifier"),
            ("lost.cpp", "'generated.h' file not found"),
            ("kernel.cu", "CUDA"),
        ):
            self.assertRegex(result.err, rf"{name}:1:1: remark: .*{reason}.*\[not-checked\]")
        self.assert_split_class_rewritten()


class TwoOwners(VerifyTest):
    """The weights are one class's, and the context is another's."""

    SCORER = """\
#pragma once
#include <torch/torch.h>
struct Scorer {
  torch::Tensor weights(torch::Tensor q, torch::Tensor k) {
    return torch::matmul(q, k.transpose(-2, -1)).softmax(-1);
  }
};
"""
    MIXER = f"""\
#pragma once
#include "../scorer/scorer.h"
struct Mixer {{
  Scorer scorer;
  torch::Tensor forward({PARAMETERS}) {{
    return torch::matmul(scorer.weights(q, k), v);
  }}
}};
"""

    def setUp(self):
        super().setUp()
        self.write("scorer/scorer.h", self.SCORER)
        self.write("mixer/mixer.h", self.MIXER)

    def test_both_are_rewritten(self):
        self.write("a.cpp", '#include "mixer/mixer.h"\n')
        self.alone("a.cpp", "-i")
        self.assertIn("k_bmm_quantizer(k)", self.read("scorer/scorer.h"))
        self.assertIn("v_bmm_quantizer(v)", self.read("mixer/mixer.h"))

    def test_neither_is_if_one_is_refused(self):
        for options, code, finding in (
            (["--root=scorer"], "", "not-editable"),
            (["--root=mixer"], "", "not-editable"),
            ([], "static_assert(__is_empty(Scorer));\n", "does-not-compile"),
            ([], "static_assert(sizeof(Mixer) == sizeof(Scorer));\n", "does-not-compile"),
        ):
            with self.subTest(options=options, code=code):
                self.write("a.cpp", '#include "mixer/mixer.h"\n' + code)
                self.assertIn(f"[{finding}]", self.alone("a.cpp", "-i", *options).err)
                self.assertEqual(self.read("scorer/scorer.h"), self.SCORER)
                self.assertEqual(self.read("mixer/mixer.h"), self.MIXER)

    def test_the_other_class_keeps_its_other_sites(self):
        own = f"  torch::Tensor alone({PARAMETERS}) {{\n{BODY}  }}\n}};\n"
        self.write("mixer/mixer.h", self.MIXER.removesuffix("};\n") + own)
        self.write("a.cpp", '#include "mixer/mixer.h"\nstatic_assert(__is_empty(Scorer));\n')
        self.assertIn("1 rewritten, 0 already, 1 skipped", self.alone("a.cpp", "-i").err)
        self.assert_members("mixer/mixer.h")
        self.assert_wrapped("mixer/mixer.h")
        self.assert_compiles("a.cpp")
        self.alone("a.cpp", "--check")
