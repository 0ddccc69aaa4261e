"""Rewrites a copy of a test, and checks what must hold for every rewrite.

- The rewritten text matches the CHECK lines, and has no quantizer call that they do not list.
- The diagnostics match the DIAG lines, and there are no others.
- The JSON report matches the REPORT lines.
- The tool built with sanitizers does the same, and they find nothing.
- The result compiles without warnings, and a second run changes nothing.
- --revert gives back the original bytes.

A test may hold several files, in the format of split-file.
"""

import argparse
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

DIRECTIVE = re.compile(rb"//\s*(RUN|REQUIRES|CHECK|DIAG|REPORT)(-[A-Z0-9-]+)?:[^\r\n]*")


def run(command, **options):
    result = subprocess.run(command, capture_output=True, **options)
    if result.returncode != 0:
        output = (result.stdout + result.stderr).decode(errors="replace")
        sys.exit(f"{shlex.join(map(str, command))} exited with {result.returncode}:\n{output}")
    return result


def copy(test, folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    # The directives are blanked so that they cannot match themselves.
    text = DIRECTIVE.sub(b"//", test.read_bytes())
    parts = re.split(rb"(?m)^//--- (\S+)\n", text)
    files = dict(zip(parts[1::2], parts[2::2], strict=True)) or {test.name.encode(): text}
    for name, contents in files.items():
        (folder / name.decode()).write_bytes(contents)
    return [folder / name.decode() for name in files]


def file_check(test, prefix, text, forbidden=None):
    if re.search(rf"//\s*{prefix}[:-]".encode(), test.read_bytes()):
        options = [f"--implicit-check-not={{{{{forbidden}}}}}"] if forbidden else []
        run(["FileCheck", test, f"--check-prefix={prefix}", *options], input=text)
    elif forbidden and re.search(forbidden.encode(), text):
        sys.exit(f"no {prefix} line expects this:\n{text.decode(errors='replace')}")


def main():
    parser = argparse.ArgumentParser()
    for name in ("--tool", "--flags", "--compiler"):
        parser.add_argument(name, type=shlex.split)
    parser.add_argument("--sanitized", type=Path, help="replaces the first word of --tool")
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--any-calls", action="store_true", help="running the test checks them")
    parser.add_argument("--any-remarks", action="store_true")
    parser.add_argument("test", type=Path)
    args, options = parser.parse_known_args()

    files = copy(args.test, args.folder)
    sources = [path.name for path in files if path.suffix == ".cpp"]

    def read():
        return [path.read_bytes() for path in files]

    def write(contents):
        for path, text in zip(files, contents, strict=True):
            path.write_bytes(text)

    def tool(*mode, program=args.tool[0]):
        command = [program, *args.tool[1:], "--root=.", *mode, *options, *sources]
        return run([*command, "--", *args.flags], cwd=args.folder)

    original = read()
    first = tool("-i", "--report=-")
    rewritten = read()
    write(original)
    sanitized = tool("-i", "--report=-", program=args.sanitized)
    if (sanitized.stdout, read()) != (first.stdout, rewritten):
        sys.exit(f"the sanitized tool does otherwise:\n{sanitized.stdout.decode()}")
    calls = None if args.any_calls else r"_quantizers?(\.(input|weight|bias|output))?\("
    file_check(args.test, "CHECK", b"".join(rewritten), calls)
    remarks = "" if args.any_remarks else "|remark:"
    file_check(args.test, "DIAG", first.stderr, "warning:|error:" + remarks)
    file_check(args.test, "REPORT", first.stdout)
    if rewritten == original:
        return

    run([*args.compiler, "-Werror", "-Wshadow", *sources], cwd=args.folder)
    second = tool("--check", "--report=-")
    if b'"rewritten"' in second.stdout:
        sys.exit(f"a second run has more to rewrite:\n{second.stdout.decode()}")
    tool("--revert", "-i")
    for path, before in zip(files, original, strict=True):
        if path.read_bytes() != before:
            sys.exit(f"--revert left {path} as:\n{path.read_text(errors='replace')}")
    write(rewritten)


main()
