"""The shell commands, in fenced blocks and in the text."""

import os
import re
import shlex
import shutil
import sys

from pages import SPANS, blocks, needs_wheel, runs
from scratch import CHECKOUT
from user import HERE, SETTINGS, TORCH_LIBRARIES, UserTest

# Commands that no test can afford, and why.
NOT_RUN = {
    r"apt-get install ": "needs root and the network",
    r"(\S+/|\./dev run )?pip install ": "needs the network, or is in docs.tutorial",
    r"\./dev package$": "is the test wheel.build",
    r"ATTNQUANT_RECIPE=\S+ \./my_model$": "is in docs.tutorial",
    r"\./dev bench scaling$": "takes minutes, and its inputs are large on purpose",
    r".*\bbuild/gpu\b": "needs a GPU, and a LibTorch with CUDA",
    r"\S+/python docs/examples/\w+/compare\.py ": "needs what pip installs",
}

# Commands that run in a smaller form: a pattern, its replacement, and why.
REDUCED = [
    (r"^\./dev test\b.*", r"\g<0> --show-only | grep 'Total Tests: [1-9]'", "would run itself"),
    (r"^\./dev lint$", r"\g<0> dev", "CI lints all the files after the tests"),
    (
        r"^\./dev bench quality\b.*",
        r"\g<0> --context 32 --calibrate 0:32 --search 32:96 --score 128:160 --row int4_kv"
        " --search-sequences 1 --search-prefill 16 --search-steps 4",
        "scores thousands of tokens for each recipe",
    ),
    (r"^\./dev bench decode\b.*", r"\g<0> --contexts 8 16 --steps 2", "needs a trained model"),
    (
        r"^\./dev bench cache$",
        "./dev build attnquant-cache-speed && "
        '"$ATTNQUANT_BUILD_DIR"/test/runtime/bench/attnquant-cache-speed short append 512',
        "takes minutes for the long contexts",
    ),
    (
        r"^\./dev bench runtime$",
        "./dev build attnquant-runtime-speed && "
        '"$ATTNQUANT_BUILD_DIR"/test/runtime/bench/attnquant-runtime-speed off',
        "takes a minute for all the formats",
    ),
    (
        r"^\./dev bench tool$",
        'CPATH="$PWD/test/integration/stand-in:$PWD/test/integration/stand-in-runtime" '
        'python3 test/bench/tool/bench.py "$ATTNQUANT_BUILD_DIR"/bin/attnquant .',
        "parses LibTorch several times",
    ),
    (r"^\./dev matrix$", r"\g<0> --help", "takes an hour; docs.tutorial runs one machine"),
    (r"^\./dev generated$", r"\g<0> --count 2", "takes minutes for all the classes"),
    (
        r"^cmake --build build$",
        r"\g<0> --target attnquant_runtime_yaml",
        "would build all of attnquant again",
    ),
    (
        r"^(cmake --install|cpack --config) build",
        r'\1 "$ATTNQUANT_BUILD_DIR"',
        "takes the finished build",
    ),
]


def commands(sample):
    lines = re.sub(r" *\\\n *", " ", sample.text).splitlines()
    return [command for line in lines if (command := re.sub(r"(^| +)# .*", "", line))]


INLINE = [
    span
    for span in SPANS
    if re.match(r"(\./dev|attnquant|cmake|cpack|python3) ", span.text) and not needs_wheel(span)
]
SAMPLES = blocks("sh") + INLINE
OF_THE_TOOL = [sample for sample in SAMPLES if sample.text.startswith("attnquant ")]


class InTheUsersProject(UserTest):
    @runs(OF_THE_TOOL)
    def test_finds_the_attention(self, sample):
        self.write_database()
        shutil.copy(HERE / "inputs/shapes.cpp", self.root / "model.cpp")
        (self.root / "libtorch").symlink_to(TORCH_LIBRARIES.parent)
        self.commit()
        printed = self.shell(sample.text).out
        self.assertRegex(printed + self.call("git", "diff").out, r"\n\+.*k_bmm_quantizer\(")


class InTheCheckout(UserTest):
    def setUp(self):
        super().setUp()
        self.write_cmake_lists("my_model", blocks("cmake", "README.md#on-your-model")[0].text)
        shutil.move(self.root, self.outer / "home/my-model")
        self.root = self.outer / "attnquant"
        self.copy_checkout(self.root)
        shutil.copy(
            CHECKOUT / "docs/examples/common/text.txt", self.root / "wikitext-2-raw-test.txt"
        )
        # All that the pages ask of PyPI's torch is where LibTorch lies.
        self.write(
            "torch.py", f"class utils:\n    cmake_prefix_path = {SETTINGS['torch_cmake_dir']!r}\n"
        )
        # With these two equal, ./dev keeps to the environment that it is in.
        environment = os.environ.get("CONDA_PREFIX", sys.prefix)
        self.env |= {
            "CONDA_PREFIX": environment,
            "ATTNQUANT_ENV_DIR": environment,
            "HOME": str(self.outer / "home"),
            "HF_HUB_OFFLINE": "1",
            "HF_HUB_CACHE": str(self.outer / "hub"),
        }
        self.places = {
            "/tmp/": shlex.quote(f"{self.outer}/"),
            # The build folder belongs to the real checkout.
            "./dev ": shlex.quote(str(CHECKOUT / "dev")) + " ",
            "/usr/lib/llvm-19": SETTINGS["llvm_prefix"],
            "run CMD": "run attnquant --version",
        }

    @runs([sample for sample in SAMPLES if sample not in OF_THE_TOOL])
    def test_succeeds(self, sample):
        for command in commands(sample):
            if any(re.match(pattern, command) for pattern in NOT_RUN):
                continue
            for pattern, smaller, _ in REDUCED:
                command = re.sub(pattern, smaller, command)
            # The default folder may hold the results of a real run.
            if (
                re.match(r"\./dev (demo|bench decode|bench quality)", command)
                and "--output" not in command
            ):
                command += " --output results"
            for written, real in self.places.items():
                command = command.replace(written, real)
            self.shell(command)

    def test_every_exception_is_needed(self):
        written = [command for sample in SAMPLES for command in commands(sample)]
        for pattern in [*NOT_RUN, *(row[0] for row in REDUCED)]:
            self.assertTrue(any(re.match(pattern, command) for command in written), pattern)
