"""The one argument of each compare.py: the folder that a demo left its results in."""

import argparse
from pathlib import Path


def parse_folder(description: str, *needed_files: str) -> Path:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("results", type=Path, help="the demo's --output folder")
    folder: Path = parser.parse_args().results
    if missing := [name for name in needed_files if not (folder / name).is_file()]:
        parser.error(f"{folder} holds no finished run of the demo: no {', no '.join(missing)}")
    return folder
