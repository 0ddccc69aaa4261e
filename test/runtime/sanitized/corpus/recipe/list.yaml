version: 1
algorithm: max
quant_cfg:
  - quantizer_name: '*[kv]_bmm_quantizer'
    cfg: &fp4
      num_bits: e2m1
      block_sizes: {-1: 16, type: dynamic, scale_bits: [4, 3]}
      bias: {-2: null, -4: null, method: max_min}
  - regex: '^h\.(0|11)\.'
    priority: 2
    note: the first layer is sensitive
    cfg: {<<: *fp4, constant_amax: 6.5, rotate: {enable: true, block_size: 32}}
