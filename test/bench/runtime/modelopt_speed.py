"""The first columns of speed.cpp's table for nvidia-modelopt, where it is installed."""

import ctypes
import importlib.util
import statistics
import sys
import timeit
import warnings
from functools import partial

CASES = {
    "int8 per tensor": {"num_bits": 8},
    "int8 per head": {"num_bits": 8, "axis": 1},
    "FP8 per tensor": {"num_bits": (4, 3)},
    "FP8 per head": {"num_bits": (4, 3), "axis": 1},
    "int8 per token": {"num_bits": 8, "type": "dynamic", "block_sizes": {-1: None}},
    "off": {"enable": False},
}
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def main():
    if importlib.util.find_spec("modelopt") is None:
        print("nvidia-modelopt is not installed. MODELOPT_PYTHON can name a Python that has it.")
        return
    warnings.simplefilter("ignore")
    import torch
    from modelopt.torch.quantization.config import QuantizerAttributeConfig
    from modelopt.torch.quantization.model_calib import max_calibrate
    from modelopt.torch.quantization.nn import TensorQuantizer

    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2_000_000_000)
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    inputs = [torch.randn(1, 32, tokens, 128) for tokens in (1, 128, 2048)]

    print(f"\n{'nvidia-modelopt, float32':26}" + "".join(f" {x.size(2):6} " for x in inputs))
    for name, config in CASES.items():
        print(f"{name:26}", end="")
        for x in inputs:
            quantizer = TensorQuantizer(QuantizerAttributeConfig(**config))
            max_calibrate(quantizer, lambda module, x=x: module(x), distributed_sync=False)
            calls = max(1, (1 << 20) // x.numel())
            ratios = [
                timeit.timeit(partial(quantizer, x), number=calls)
                / timeit.timeit(x.clone, number=calls)
                for _ in range(5)
            ]
            print(f" {statistics.median(ratios):6.2f} ", end="", flush=True)
        print()


if __name__ == "__main__":
    main()
