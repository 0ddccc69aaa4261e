"""Prints the path of ggml's CPU library in llama-cpp-python, or nothing if that is not installed."""

from importlib.util import find_spec
from pathlib import Path

if package := find_spec("llama_cpp"):
    print(Path(package.origin).parent / "lib" / "libggml-cpu.so")
