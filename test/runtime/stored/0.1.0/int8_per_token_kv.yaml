version: 1
quant_cfg:
  - quantizer_name: "*[kv]_bmm_quantizer"
    cfg: {num_bits: 8, block_sizes: {-1: null}, type: dynamic}
