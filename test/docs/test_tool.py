"""What the pages say that the tool writes and prints."""

import json
import re
import shutil

from pages import PAGES, blocks, column, runs
from scratch import CHECKOUT
from user import HERE, TORCH_FLAGS, UserTest, squeezed

CLI = PAGES["docs/cli.md"]


def sides(diff):
    lines = diff.text.splitlines(keepends=True)
    return ["".join(line[1:] for line in lines if line[0] != other) for other in "+-"]


class Tool(UserTest):
    def rewritten(self, source, *options, flags=()):
        """Without white space, since the pages break lines to suit the reader."""
        result = self.tool("--print", "--strict", source, *options, "--", *TORCH_FLAGS, *flags)
        return squeezed(result.out)

    def assert_rewrites(self, source, pairs, *options, **keywords):
        written = self.rewritten(source, *options, **keywords)
        for before, after in pairs:
            self.assertIn(squeezed(before), squeezed(self.read(source)))
            self.assertIn(squeezed(after), written)

    def input(self, name):
        return shutil.copy(HERE / "inputs" / name, self.root / "src/model.cpp")

    @runs(blocks("diff", "README.md#attnquant"))
    def test_the_first_diff(self, sample):
        before, after = ("#include <torch/torch.h>\n" + side for side in sides(sample))
        self.write("model.cpp", before)
        self.tool("-i", "--pack", "model.cpp", "--", *TORCH_FLAGS)
        self.assertEqual(self.read("model.cpp"), after)

    @runs(blocks("diff", "docs/cache-placement.md#quantizing-at-the-kv-cache"))
    def test_at_the_cache(self, sample):
        self.assert_rewrites(self.input("cache.cpp"), [sides(sample)], "--kv-at=cache")

    @runs([diff for diff in blocks("diff") if diff.page == "docs/examples/llama/README.md"])
    def test_llama(self, sample):
        shutil.copytree(CHECKOUT / "docs/examples", self.root, dirs_exist_ok=True)
        flags = ["-I.", "-Illama", "-Illama/floats"]
        self.tool("-i", "--pack", "--strict", "llama/model.cpp", "--", *TORCH_FLAGS, *flags)
        for folder, side in zip(
            (CHECKOUT / "docs/examples", self.root), sides(sample), strict=True
        ):
            files = ("llama/model.cpp", "llama/floats/cache.h")
            self.assertIn(side, "".join((folder / name).read_text() for name in files))

    def test_the_tables_of_what_you_wrote_and_what_it_becomes(self):
        rows = {}
        for span in column("You wrote") + column("It becomes"):
            rows.setdefault(str(span), []).append(span.text)
        self.assertTrue(rows)
        pairs = [row[:2] for row in rows.values()]
        self.assert_rewrites(self.input("shapes.cpp"), pairs, "--ops=attention,linear")

    # test_cpp.py also runs these.
    @runs(blocks("cpp", "docs/rewrite.md#helpers-and-lambdas"))
    def test_around_a_helper(self, sample):
        self.assertIn(squeezed(sample.text), self.rewritten(self.input("shapes.cpp")))

    @runs(blocks("cpp", "docs/free-functions.md#what-the-tool-writes"))
    def test_a_free_function(self, sample):
        lines = [line for line in sample.text.splitlines() if "attnquant" not in line.lower()]
        before = re.sub(r"._bmm_quantizer\((.)\)", r"\1", "\n".join(lines))
        self.write("model.cpp", f"#include <torch/torch.h>\n{before}\n")
        self.assertIn(squeezed(sample.text), self.rewritten("model.cpp"))

    @runs(blocks("cpp", "docs/annotators.md#scores-weights-and-context"))
    def test_scores_weights_and_context(self, sample):
        written = self.rewritten(self.input("shapes.cpp"), "--ops=attention-io", "--class=Masked")
        self.assertIn(squeezed(sample.text), written)

    @runs(blocks("text", "docs/findings.md#findings"))
    def test_a_finding(self, sample):
        self.input("fused.cpp")
        self.assertIn(sample.text, self.tool("src/model.cpp", "--", *TORCH_FLAGS).err)

    @runs(blocks("json", "docs/cli.md#the-json-report"))
    def test_the_report(self, sample):
        self.write_database()
        report = self.tool("--report", "-", "src/attention.cpp").out
        self.assertEqual(json.loads(report), json.loads(sample.text))

    @runs(blocks("text", "docs/cli.md#the-command-line"))
    def test_usage(self, sample):
        self.assertIn(f"USAGE: {sample.text}", self.tool("--help").out)

    def test_the_table_of_options_is_complete(self):
        ours = self.tool("--help").out.partition("attnquant options:")[2]
        self.assertEqual(
            {span.text.split()[0] for span in CLI.column("Option")},
            set(re.findall(r"^  (-[\w-]+)", ours, re.M)),
        )
