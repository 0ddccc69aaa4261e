"""Runs an example's demo on its small random model, with the hub switched off."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parents[2] / "docs" / "examples"
BUILD_DIR = Path(os.environ["ATTNQUANT_BUILD_DIR"])


def read_json(path):
    return json.loads(path.read_text())


def read_scores(path):
    return {score["label"]: score for score in read_json(path)["scores"]}


class DemoCase(unittest.TestCase):
    script = None  # Absolute, or below docs/examples.

    @classmethod
    def setUpClass(cls):
        cls.scratch = Path(cls.enterClassContext(tempfile.TemporaryDirectory(suffix=" a space")))
        cls.output = cls.scratch / "offline"

    @classmethod
    def run_offline(cls, *options):
        cls.offline = cls.demo("--output", cls.output, *options)
        assert cls.offline.returncode == 0, cls.offline.stdout + cls.offline.stderr
        cls.model = cls.output / "random-model"
        cls.job = read_json(cls.output / "job.json")

    @classmethod
    def demo(cls, *options, **variables):
        hub = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(cls.scratch / "hub")}
        return subprocess.run(
            [sys.executable, EXAMPLES / cls.script, "--build-dir", BUILD_DIR, *options],
            env=os.environ | hub | variables,
            capture_output=True,
            text=True,
        )

    def copy_of_model(self):
        return Path(shutil.copytree(self.model, self.scratch / self.id(), dirs_exist_ok=True))
