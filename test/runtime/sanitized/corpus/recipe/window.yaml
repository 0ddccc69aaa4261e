quant_cfg:
  - quantizer_name: '*k_bmm_quantizer'
    note: "a \"window\"\n\ttwo lines"
    cfg:
      num_bits: 4
      block_sizes: {-1: 64, type: dynamic, scale_bits: e5m10, signed_scale: true}
      keep_first: 1
      keep_last: 10
