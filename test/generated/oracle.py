"""Builds classes and their rewrites into one program with an oracle, and runs it."""

import re
import runpy
import subprocess
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

from generator.sample import PREAMBLE

HERE = Path(__file__).resolve().parent


def execute(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, errors="replace", **options)


def lit_settings(build_dir):
    """Where the lit suite finds the compiler, the precompiled LibTorch and the runtime."""
    config = SimpleNamespace()
    site = build_dir / "test/lit/lit.site.cfg.py"
    runpy.run_path(str(site), {"config": config, "lit_config": Mock()})
    return config


class Oracle:
    def __init__(self, build_dir, folder, name="oracle"):
        """`name` is that of the oracle's source, its header and its namespace."""
        self.name = name
        settings = lit_settings(build_dir)
        self.torch_flags = settings.torch_flags
        self.runtime_headers = f"-I{HERE.parents[1] / 'runtime/include'}"
        self.compiler = [settings.clang, *settings.torch_flags, "-include-pch", settings.torch_pch]
        self.compiler += [self.runtime_headers, f"-I{HERE}", "-w", "-ferror-limit=0"]
        judge = folder / "oracle.o"
        subprocess.run([*self.compiler, "-c", HERE / f"{name}.cpp", "-o", judge], check=True)
        folders = [Path(settings.runtime_library).parent, settings.torch_library_dir]
        self.libraries = [judge, settings.runtime_library, f"-L{settings.torch_library_dir}"]
        self.libraries += ["-ltorch_cpu", "-lc10", "-Wl,--allow-shlib-undefined"]
        self.libraries += [f"-Wl,-rpath,{folder}" for folder in folders]

    def judge(self, pairs, folder):
        """The oracle's verdict for each sample and its rewritten texts, which may be None."""
        verdicts, pending = {}, dict(enumerate(pairs))
        while pending and (errors := self.build(pending, folder)):
            verdicts |= errors
            pending = {index: pair for index, pair in pending.items() if index not in errors}
        indexes, lines = list(pending), []
        while len(lines) < len(indexes):
            result = execute(folder / "program", str(len(lines)))
            lines += result.stdout.splitlines()
            if len(lines) < len(indexes):
                verdict = "wrong" if pending[indexes[len(lines)]][1] else "broken"
                lines.append(f"{verdict}: the program ends with status {result.returncode}")
        verdicts |= zip(indexes, lines, strict=True)
        return [verdicts[index] for index in range(len(pairs))]

    def build(self, pairs, folder):
        """The verdicts of the samples that keep the program from compiling."""
        parts = [PREAMBLE, f'#include "{self.name}.h"', "#include <attnquant/tensor_quantizer.h>"]
        rows = []
        for index, (sample, *rewrites) in pairs.items():
            names = {None: None, sample.text: f"original{index}"}
            for version, text in enumerate(rewrites):
                names.setdefault(text, f"rewritten{index}_{version}")
            for text, name in names.items():
                if text:
                    parts.append(f'#line 1 "{name}"\nnamespace {name} {{\n{text}}}')
            runs = [f"{names[x]}::run" if x else "nullptr" for x in (sample.text, *rewrites)]
            rows.append(f"{{{sample.truth}, {', '.join(runs)}}},")
        parts += ['#line 1 "table"', f"const {self.name}::Sample kSamples[] = {{", *rows, "};"]
        parts += ["int main(int, char** argv) {"]
        parts += [f"  {self.name}::judge(std::span(kSamples).subspan(std::stoul(argv[1])));", "}"]
        (folder / "program.cpp").write_text("\n".join(parts))
        result = execute(*self.compiler, "program.cpp", *self.libraries, "-oprogram", cwd=folder)

        errors, message = {}, None
        # An error in a LibTorch template is followed by a note that names the sample.
        for line in result.stderr.splitlines():
            message = line.partition("error: ")[2] or message
            if message and (place := re.match(r"(original|rewritten)(\d+)[_:]", line)):
                verdict = "broken" if place[1] == "original" else "wrong"
                errors.setdefault(int(place[2]), f"{verdict}: does not compile: {message}")
                message = None
        if result.returncode and not errors:
            raise RuntimeError(f"the program cannot be built:\n{result.stderr}")
        return errors
