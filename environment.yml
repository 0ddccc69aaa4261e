name: attnquant
channels:
  - conda-forge
dependencies:
  - gxx_linux-64=15
  # The oldest glibc that the wheel runs on, as its tag in pyproject.toml says.
  - sysroot_linux-64=2.28
  - cmake
  - ninja
  - make
  # The tool
  - clangdev=21.1.8
  - llvmdev=21.1.8
  - fmt=12.1
  # The runtime
  - libtorch=2.14.1=cpu_mkl*
  - libhwy
  - yaml-cpp-static=0.8
  - nlohmann_json
  # The wheel
  - auditwheel
  - pip
  - scikit-build-core
  - zlib
  - zstd-static
  # Tests and lint
  - clang-tools=21.1.8
  - clangxx=21.1.8
  - compiler-rt=21.1.8
  - gtest
  - lit
  - mypy
  - pre-commit
  - ruff
  - safetensors
  - shellcheck
  # The examples
  - huggingface_hub
  - tokenizers
  - numpy
