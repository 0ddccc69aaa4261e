quant_cfg:
  - quantizer_name: '*k_bmm_quantizer'
    cfg:
      num_bits: 3
      levels: gaussian
      block_sizes: {-1: 64, type: dynamic}
      bias: {-2: null, -4: null}
      rotate: {enable: true, mode: rotate_back}
      balance: true
      keep_last: 31
      keep_bits: 8
