"""Whenever memory runs out, the run says so and changes nothing."""

import itertools
import resource
import subprocess

from scratch import TOOL, ScratchTest

STEP = 8 << 20


class Memory(ScratchTest):
    def limited(self, limit, *arguments):
        return subprocess.run(
            [TOOL, *arguments],
            cwd=self.root,
            env=self.env,
            capture_output=True,
            text=True,
            timeout=120,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (limit, limit)),
        )

    def test_every_limit_from_the_least_that_loads(self):
        limits = range(STEP, 2 << 30, STEP)
        if self.limited(limits[-1], "--version").returncode:
            self.skipTest("the sanitizers reserve terabytes")
        self.split_class()
        failures = 0
        for limit in itertools.dropwhile(lambda n: self.limited(n, "--version").returncode, limits):
            result = self.limited(limit, "-p", "build", "-i", "-j2")
            if result.returncode == 0:
                break
            failures += 1
            self.assertEqual(result.returncode, 2, f"{limit}: {result.stderr}")
            self.assertIn("attnquant: error: out of memory", result.stderr)
            self.assert_split_class_untouched()
        self.assertGreater(failures, 0)
        self.assert_split_class_rewritten()
