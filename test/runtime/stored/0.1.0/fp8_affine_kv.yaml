version: 1
quant_cfg:
  - quantizer_name: "*[kv]_bmm_quantizer"
    cfg: {num_bits: e4m3, bias: {-4: null, -2: null}}
