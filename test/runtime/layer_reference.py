"""Writes layer_reference.json: seeded layers as ModelOpt and torch.ao quantize them.

It needs torch and nvidia-modelopt. The test that reads the file needs neither.
"""

import copy
import json
from importlib.metadata import version
from pathlib import Path

import modelopt.torch.quantization as mtq
import torch
from torch import nn
from torch.ao.quantization import observer
from torch.ao.quantization.fake_quantize import FakeQuantize

INT32 = torch.iinfo(torch.int32)


def layers():
    """Each with its input's shape. layer_reference_test.cpp builds the same ones."""
    return {
        "linear": (nn.Linear(16, 6), (2, 3, 16)),
        "conv1d": (nn.Conv1d(4, 4, 3, padding=1, groups=2, padding_mode="reflect"), (1, 4, 8)),
        "conv2d": (nn.Conv2d(2, 3, 3, stride=2, padding=1), (1, 2, 5, 5)),
        "conv_transpose1d": (nn.ConvTranspose1d(4, 3, 3, stride=2), (1, 4, 5)),
        "conv_transpose2d": (nn.ConvTranspose2d(2, 3, 2), (1, 2, 3, 3)),
    }


def channel_axis(layer):
    return 1 if getattr(layer, "transposed", False) else 0


def modelopt(layer, batches, x, inputs, weights, algorithm="max"):
    if weights.get("axis") == 0:
        weights = {**weights, "axis": channel_axis(layer)}
    rules = [
        {"quantizer_name": "*", "enable": False},
        {"quantizer_name": "*input_quantizer", "cfg": inputs},
        {"quantizer_name": "*weight_quantizer", "cfg": weights},
    ]
    model = mtq.quantize(
        nn.Sequential(copy.deepcopy(layer)),
        {"quant_cfg": rules, "algorithm": algorithm},
        lambda model: [model(batch) for batch in batches],
    )
    return model(x)


def calibrated(tensors, kind, **options):
    fake = FakeQuantize(observer=kind, **options)
    for tensor in tensors:
        fake(tensor)
    fake.disable_observer()
    return fake


def with_int32_bias(layer, x, inputs, weights):
    scale = (inputs.scale * weights.scale).expand(layer.bias.shape).contiguous()
    zero = torch.zeros_like(scale, dtype=torch.int32)
    bias = torch.fake_quantize_per_channel_affine(layer.bias, scale, zero, 0, INT32.min, INT32.max)
    parameters = {"weight": weights(layer.weight), "bias": bias}
    return torch.func.functional_call(layer, parameters, inputs(x))


def static_torch_ao(layer, batches, x, top, **weight_range):
    eps = 1e-4 / top
    kind = observer.MovingAverageMinMaxObserver
    dtype = torch.int32 if top > 255 else torch.uint8
    activation = {"dtype": dtype, "quant_min": 0, "quant_max": top, "eps": eps}
    inputs = calibrated(batches, kind, **activation)
    outputs = calibrated(map(layer, batches), kind, **activation)
    weights = calibrated(
        [layer.weight],
        observer.MinMaxObserver,
        qscheme=torch.per_tensor_symmetric,
        eps=eps,
        **weight_range,
    )
    return outputs(with_int32_bias(layer, x, inputs, weights)), outputs.scale.item()


def dynamic_torch_ao(layer, x):
    inputs = calibrated([x], observer.MinMaxObserver, dtype=torch.int8)
    weights = calibrated(
        [layer.weight],
        observer.PerChannelMinMaxObserver,
        ch_axis=channel_axis(layer),
        dtype=torch.int8,
        qscheme=torch.per_channel_symmetric,
        quant_min=-127,
        quant_max=127,
    )
    return with_int32_bias(layer, x, inputs, weights)


def cases(layer, batches, x):
    """Gives a name, the output, and the output quantizer's step."""
    fp8, int8 = {"num_bits": (4, 3)}, {"num_bits": 8}
    per_channel = {**int8, "axis": 0}
    yield "modelopt fp8", modelopt(layer, batches, x, fp8, fp8), 0
    yield "modelopt int8", modelopt(layer, batches, x, int8, per_channel), 0
    if isinstance(layer, nn.Linear):
        blocks = {"num_bits": 4, "block_sizes": {-1: 8}}
        yield "modelopt int4 blocks", modelopt(layer, batches, x, int8, blocks), 0
    yield "torch.ao 16a8w", *static_torch_ao(layer, batches, x, 65535, dtype=torch.uint8)
    narrow = {"dtype": torch.int8, "quant_min": -127, "quant_max": 127}
    yield "torch.ao 8a8w", *static_torch_ao(layer, batches, x, 255, **narrow)
    yield "torch.ao dynamic int8", dynamic_torch_ao(layer, x), 0


def encode(tensor):
    bits = tensor.flatten().view(torch.int32).tolist()
    digits = "".join(f"{value & 0xFFFFFFFF:08x}" for value in bits)
    return {"dtype": "float32", "shape": list(tensor.shape), "hex": digits}


def main():
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    records = []
    for name, (layer, shape) in layers().items():
        data = torch.randn(3, *shape) + 0.5
        tensors = {"weight": layer.weight, "bias": layer.bias, "data": data}
        records.append({"layer": name, **{key: encode(t) for key, t in tensors.items()}})
        for scheme, output, step in cases(layer, data[:2], data[2]):
            records.append({"scheme": scheme, "step": step, "output": encode(output)})
    versions = json.dumps({name: version(name) for name in ("torch", "nvidia-modelopt")})
    lines = ",\n".join(map(json.dumps, records))
    text = f'{{"versions": {versions}, "records": [\n{lines}\n]}}\n'
    Path(__file__).with_suffix(".json").write_text(text)


if __name__ == "__main__":
    main()
