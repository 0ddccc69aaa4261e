"""A row of the table is a run of an example's program, in a folder of its own."""

import json
import subprocess
import sys
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from common import job
from common.project import environment

FLOAT = "float"
SEARCHED = "searched"
BASELINE_FILE = Path(__file__).with_name("llama_cpp_q4_0.yaml")
BASELINE = BASELINE_FILE.stem
FIGURES = ("bits", "perplexity", "kl_divergence", "top1_agreement")


@dataclass
class Search:
    """See search.h."""

    sequences: list[list[int]]
    prefill: int
    bits: float
    context: int


@dataclass(kw_only=True)
class RowJob(job.Job):
    """See `Row` in main.cpp."""

    reference: str
    search: Search | None
    recipe_hash: str  # So that an edited file outdates its result.
    is_packed: bool
    prompt_tokens: int
    scored_from: int
    answers: list[list[int]]


@dataclass
class Row:
    model: str
    label: str
    is_preset: bool
    program: Path  # The one whose cache holds floats.
    folder: Path
    job: RowJob

    def result(self) -> dict[str, Any] | None:
        """None unless this very job has run to its end."""
        try:
            measured = json.loads((self.folder / "job.json").read_text())
            result: dict[str, Any] = json.loads((self.folder / "result.json").read_text())
        except (FileNotFoundError, json.JSONDecodeError):
            return None
        return result if measured == {"version": 1, **asdict(self.job)} else None

    def measure(self) -> bool:
        start = time.monotonic()

        def report(line: str) -> None:
            sys.stderr.write(f"[{self.model} {self.label} {time.monotonic() - start:.0f} s] {line}")

        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "result.json").unlink(missing_ok=True)
        self.job.write(self.folder)
        commands: list[list[str | Path]] = [[self.program, "--search"]] if self.job.search else []
        commands.append([f"{self.program}-packed" if self.job.is_packed else self.program])
        for command in commands:
            with subprocess.Popen(
                [*command, self.folder],
                # Rows side by side use the cores better than threads within a row do.
                env=environment() | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"},
                stderr=subprocess.PIPE,
                text=True,
                errors="replace",
            ) as process:
                for line in process.stderr or []:
                    report(line)
            if process.returncode != 0:
                break
        if result := self.result():
            report(", ".join(f"{key} {number(result[key]):.6g}" for key in FIGURES) + "\n")
        else:
            report(f"failed with status {process.returncode}\n")
        return result is not None


def number(value: float | None) -> float:
    """JSON has no infinity or NaN, so a recipe that breaks the model leaves null."""
    return float("nan") if value is None else value


def measure_all(rows: Iterable[Row], processes: int) -> list[Row]:
    """Starts the rows in their order, and returns those that failed."""
    pool = ThreadPoolExecutor(processes)
    try:
        runs = [(row, pool.submit(row.measure)) for row in rows]
        return [row for row, run in runs if not run.result()]
    finally:
        pool.shutdown(cancel_futures=True)  # On Ctrl-C, no further row starts.
