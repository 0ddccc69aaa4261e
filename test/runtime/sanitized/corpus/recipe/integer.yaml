quant_cfg:
  - op: attention
    cfg: {num_bits: 4, narrow_range: true, calibrator: {method: percentile, percentile: 99.9}}
  - parent_class: Attn
    enable: true
    cfg: {qscheme: affine, quant_min: 0, quant_max: 255, scale: 0.1, zero_point: 3}
