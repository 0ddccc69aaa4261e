"""The lint finds a fault of each kind, in a scratch copy of its script and settings."""

import re
import sys

from scratch import BUILD, CHECKOUT, ScratchTest

PLUGIN = "test/lint/libown-code.so"
HEADER = """\
struct lower_case {}; // readability-identifier-naming
inline double half(int N) { return 1.0 * (N / 2); } // bugprone-integer-division
"""
SOURCE = """\
#include "Faults.h"
#include <optional>
#include <string>
using std::nullopt_t; // misc-unused-using-decls
int load(int *P) { return P ? 0 : *P; } // clang-analyzer-core.NullDereference
int get(std::optional<int> O) { return *O; } // bugprone-unchecked-optional-access
auto size(std::string S) { return S.size(); } // performance-unnecessary-value-param
template <class T> auto moved(T S) {
  T Taken = std::move(S);
  return S + Taken; // bugprone-use-after-move
}
auto twice() { return moved(std::string()); }
"""


class Lint(ScratchTest):
    def setUp(self) -> None:
        super().setUp()
        for name in (".ci/lint.py", ".clang-format", ".clang-tidy", "runtime/.clang-tidy"):
            self.write(name, (CHECKOUT / name).read_text())
        self.write(f"build/{PLUGIN}", (BUILD / PLUGIN).read_bytes())

    def lint(self, *files: str, status: int) -> str:
        command = [sys.executable, ".ci/lint.py", "--build-dir=build", *files]
        return str(self.call(*command, status=status).out)

    def test_each_kind_of_check_fires(self) -> None:
        self.write("lib/Faults.h", HEADER)
        self.write("lib/Faults.cpp", SOURCE)
        self.write(".clang-format", "DisableFormat: true\n")
        self.database("lib/Faults.cpp")
        printed = self.lint("lib/Faults.cpp", status=1)
        for check in re.findall(r"// (.*)", HEADER + SOURCE):
            self.assertRegex(printed, rf"error: .* \[{check},")

    def test_each_half_has_its_own_names(self) -> None:
        self.database("lib/names.cpp", "runtime/names.cpp")
        llvm, torch = "void loadRecipe(int NumBits);\n", "void load_recipe(int num_bits);\n"
        for half, own, other in [("lib", llvm, torch), ("runtime", torch, llvm)]:
            self.write(f"{half}/names.cpp", own)
            self.lint(f"{half}/names.cpp", status=0)
            self.write(f"{half}/names.cpp", other)
            self.assertEqual(self.lint(f"{half}/names.cpp", status=1).count("invalid case"), 2)

    def test_a_source_outside_the_build_fails(self) -> None:
        self.write("lib/Stray.cpp", "void stray();\n")
        self.database()
        self.assertIn("Stray.cpp is in no target", self.lint("lib/Stray.cpp", status=1))

    def test_bad_formatting_fails(self) -> None:
        self.write("lib/Wide.h", "void  wide();\n")
        self.assertIn("clang-format failed", self.lint("lib/Wide.h", status=1))
