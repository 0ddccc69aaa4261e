# The baseline: llama.cpp's 4-bit KV cache, as attnquant simulates it. After a
# Hadamard rotation, each block of 32 channels has one float16 scale.
version: 1
quant_cfg:
  - quantizer_name: '*[kv]_bmm_quantizer'
    cfg:
      num_bits: 4
      block_sizes: {-1: 32, type: dynamic, scale_bits: e5m10, signed_scale: true}
      rotate: {enable: true, mode: rotate_back}
