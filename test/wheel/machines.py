"""Users' machines: a LibTorch and a compiler, with nothing of the project's environment in view."""

import os
import shutil
import subprocess
import sys
import venv
from dataclasses import dataclass
from pathlib import Path

# Outside the checkout, because conda's compilers break on a prefix with spaces.
STORE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "attnquant/machines"
# How pip reaches its packages.
INHERITED = ("PIP_", "SSL_CERT_", "REQUESTS_CA_", "TMPDIR")


def conda_create(prefix, packages):
    manager = next(filter(shutil.which, ["micromamba", "mamba", "conda"]), "micromamba")
    options = ["--quiet", "--yes", "--override-channels", "--channel=conda-forge"]
    subprocess.run([manager, "create", *options, "--prefix", prefix, *packages], check=True)


@dataclass(frozen=True)
class Machine:
    name: str
    conda: str  # Packages of conda-forge.
    pypi: str = ""  # With these, LibTorch is the one inside `torch`.
    is_zip: bool = False  # Only include, lib and share, as in the official zip.

    @property
    def prefix(self):
        return STORE / self.name

    @property
    def libtorch(self):
        if self.is_zip:
            return self.prefix / "libtorch"
        return next(self.prefix.glob("lib/python3.1?/site-packages/torch"), self.prefix)

    def install(self):
        stamp = self.prefix / "machine.txt"
        if stamp.exists() and stamp.read_text() == repr(self):
            return
        shutil.rmtree(self.prefix, ignore_errors=True)
        conda_create(self.prefix, self.conda.split())
        if self.pypi:
            pip = [self.prefix / "bin/python3", "-m", "pip", "install", "--quiet", "--no-compile"]
            pip.append("--root-user-action=ignore")
            subprocess.run([*pip, *self.pypi.split()], check=True)
        if self.is_zip:
            self.lay_out_zip()
        stamp.write_text(repr(self))

    def lay_out_zip(self):
        """The zip has CUDA's libraries beside LibTorch's own."""
        (packages,) = self.prefix.glob("lib/python3.1?/site-packages")
        self.libtorch.mkdir()
        for folder in ("include", "lib", "share"):
            (packages / "torch" / folder).rename(self.libtorch / folder)
        for library in [*packages.glob("nvidia/*/lib/*.so*"), *packages.glob("cusparselt/lib/*")]:
            library.rename(self.libtorch / "lib" / library.name)

    def environment(self, home):
        """For a user whose virtual environment is venv in `home`."""
        cuda = [Path(nvcc).parent for nvcc in [shutil.which("nvcc")] if nvcc and self.pypi]
        folders = [self.prefix / "bin", *cuda, "/usr/bin", "/bin"]
        variables = {name: text for name, text in os.environ.items() if name.startswith(INHERITED)}
        variables |= {
            "HOME": str(home),
            "PATH": os.pathsep.join(map(str, folders)),
            "LIBTORCH": str(self.libtorch if self.pypi else self.prefix),
            "OMP_NUM_THREADS": "1",
            "TORCH_CUDA_ARCH_LIST": "8.0",
        }
        for c, cxx in (("clang", "clang++"), ("*-linux-gnu-gcc", "*-linux-gnu-g++")):
            for compiler in self.prefix.glob(f"bin/{cxx}"):
                variables.setdefault("CXX", str(compiler))
                variables.setdefault("CC", str(min(self.prefix.glob(f"bin/{c}"))))
        # The linker may find an older NCCL or libstdc++ than LibTorch will load.
        variables["LDFLAGS"] = "-Wl,--allow-shlib-undefined"
        if not self.pypi:  # As conda's activation does.
            variables["LDFLAGS"] += f" -L{self.prefix}/lib -Wl,-rpath,{self.prefix}/lib"
        return variables


def install_wheel(wheel, folder):
    """Makes a fresh virtual environment, and returns the folder of its programs."""
    venv.create(folder, clear=True, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python3", "install"]
    subprocess.run([*pip, "--quiet", "--no-index", wheel], check=True)
    return folder / "bin"


def wheel_in(build_dir):
    (wheel,) = build_dir.glob("attnquant-*.whl")
    return wheel


def from_conda(version, compiler, more=""):
    tools = "cmake ninja python=3.11 pip"
    return Machine(f"conda-{version}", f"libtorch={version}=cpu* {compiler} {tools} {more}")


def from_pypi(version, name="pypi", **options):
    """With the system's compiler and CMake, and the CUDA toolkit that is on PATH."""
    wanted = "torch" if version == "newest" else f"torch=={version}.*"
    return Machine(f"{name}-{version}", "python=3.11 pip", f"{wanted} numpy ninja", **options)


def gcc(version):
    return f"gxx_linux-64={version}"


def clang(version):
    return f"clangxx={version} {gcc(12)}"


# The oldest of both. CI runs on it.
OLDEST = from_conda("2.4", gcc(11), "pytorch=2.4=cpu_generic* setuptools numpy")
MACHINES = [
    OLDEST,
    from_pypi("2.5"),
    from_pypi("2.6", "zip", is_zip=True),
    from_conda("2.7", clang(17)),
    from_conda("2.8", gcc(13)),
    from_conda("2.9", clang(19)),
    from_conda("2.10", gcc(14)),
    from_pypi("2.11"),
    from_conda("2.12", clang(20)),
    from_conda("2.13", clang(21)),
    from_conda("2.14", gcc(15)),
    from_pypi("newest"),
]
