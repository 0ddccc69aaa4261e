"""attnquant for extensions that torch.utils.cpp_extension builds."""

from __future__ import annotations

import inspect
import os
import re
import shutil
import subprocess
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

__all__ = ["Extension", "rewrite_extension"]


@dataclass(frozen=True)
class Extension:
    """What to give `CppExtension` or `load`."""

    sources: list[str]
    include_dirs: list[str]
    link_flags: list[str]


def rewrite_extension(
    sources: Sequence[str | os.PathLike[str]],
    options: Sequence[str] = (),
    flags: Sequence[str] = (),
    folder: str | os.PathLike[str] = "build/attnquant",
) -> Extension:
    """Writes rewritten copies of `sources` below `folder`, and builds the runtime for `torch`.

    `options` are those of the command line, such as "--pack". `flags` are the sources' own
    compiler flags, such as "-Iinclude".
    """
    import torch
    from torch.utils import cpp_extension

    cmake = shutil.which("cmake")
    if not cmake:
        raise RuntimeError("attnquant builds its runtime with CMake: run 'pip install cmake'")
    output = Path(folder).resolve()
    runtime, mirror = output / "runtime", output / "mirror"
    libtorch = Path(torch.__file__).parent
    script = _installed("attnquant-runtime.cmake")
    _run(cmake, f"-DTORCH={libtorch}", f"-DOUTPUT={runtime}", "-P", script)

    paths = [Path(source).resolve() for source in sources]
    # Only the CUDA compiler reads the others.
    rewritten = [path for path in paths if path.suffix not in (".cu", ".cuh")]
    root = Path(os.path.commonpath([Path.cwd(), *(path.parent for path in paths)]))
    headers = [*cpp_extension.include_paths(), sysconfig.get_path("include"), runtime / "include"]
    # It has no other way to tell which standard it compiles with.
    standard = max(re.findall(r"-std=c\+\+\d\d", inspect.getsource(cpp_extension)))
    own_flags = [standard, *(f"-isystem{path}" for path in headers)]
    own_flags += [f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"]
    own_flags += ["-DTORCH_EXTENSION_NAME=extension", "-DTORCH_API_INCLUDE_EXTENSION_H"]
    places = [f"--root={root}", f"--output-dir={mirror}"]
    _run(_installed("bin/attnquant"), *places, *options, *rewritten, "--", *own_flags, *flags)
    return Extension(
        [str(mirror / path.relative_to(root) if path in rewritten else path) for path in paths],
        [str(runtime / "include")],
        [
            *(f"-L{runtime}/lib", f"-Wl,-rpath,{runtime}/lib"),
            # Kept even if nothing was rewritten, so that it can say so when given a recipe.
            "-Wl,--push-state,--no-as-needed,-lattnquant_runtime,--pop-state",
        ],
    )


def _installed(name: str) -> Path:
    (file,) = (file for file in metadata.files("attnquant") or [] if file.match(name))
    return Path(str(file.locate())).resolve()


def _run(*command: str | Path) -> None:
    if status := subprocess.run(command, check=False).returncode:
        raise RuntimeError(f"{Path(command[0]).name} ended with status {status}: see above")
