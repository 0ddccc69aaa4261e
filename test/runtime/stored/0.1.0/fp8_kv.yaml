version: 1
quant_cfg:
  - quantizer_name: "*[kv]_bmm_quantizer"
    cfg: {num_bits: e4m3}
