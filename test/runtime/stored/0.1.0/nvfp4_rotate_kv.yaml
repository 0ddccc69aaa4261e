version: 1
quant_cfg:
  - quantizer_name: "*q_bmm_quantizer"
    cfg: {num_bits: 8, rotate: {enable: true, mode: rotate}}
    enable: false
  - quantizer_name: "*k_bmm_quantizer"
    cfg: {num_bits: e2m1, block_sizes: {-1: 16, type: dynamic, scale_bits: e4m3}, rotate: {enable: true, mode: rotate}}
  - quantizer_name: "*v_bmm_quantizer"
    cfg: {num_bits: e2m1, block_sizes: {-1: 16, type: dynamic, scale_bits: e4m3}}
