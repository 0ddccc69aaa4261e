version: 1
quant_cfg:
  - quantizer_name: "*[kv]_bmm_quantizer"
    cfg: {num_bits: e2m1, block_sizes: {-1: 16, type: dynamic, scale_bits: e4m3}}
