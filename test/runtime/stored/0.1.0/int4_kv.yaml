version: 1
quant_cfg:
  - quantizer_name: "*k_bmm_quantizer"
    cfg: {num_bits: 4, block_sizes: {-1: 64, type: dynamic, scale_bits: e5m10, signed_scale: true}, bias: {-4: null, -2: null}, rotate: {enable: true, mode: rotate_back}, keep_first: 1, keep_last: 10}
  - quantizer_name: "*v_bmm_quantizer"
    cfg: {num_bits: 4, block_sizes: {-1: 64, type: dynamic, scale_bits: e5m10, signed_scale: true}, rotate: {enable: true, mode: rotate_back}, keep_first: 1, keep_last: 4}
