"""Prints the path of ggml's CPU library, if llama-cpp-python is installed."""

from importlib.util import find_spec
from pathlib import Path

if package := find_spec("llama_cpp"):
    print(Path(package.origin).parent / "lib" / "libggml-cpu.so")
