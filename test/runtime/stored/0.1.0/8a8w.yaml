version: 1
quant_cfg:
  - quantizer_name: "*_bmm_quantizer"
    cfg: {num_bits: 8, unsigned: true, calibrator: {method: moving_average, averaging_constant: 0.01}, qscheme: affine, eps: 3.921568627450981e-07}
    optional: true
  - quantizer_name: "*[kv]_bmm_quantizer"
    cfg: {num_bits: 8, narrow_range: true, calibrator: {method: min_max}, qscheme: symmetric, eps: 3.921568627450981e-07}
    optional: true
  - quantizer_name: "*scores_quantizer"
    cfg: {num_bits: 8, unsigned: true, calibrator: {method: moving_average, averaging_constant: 0.01}, qscheme: affine, eps: 3.921568627450981e-07}
    optional: true
  - quantizer_name: "*context_quantizer"
    cfg: {num_bits: 8, unsigned: true, calibrator: {method: moving_average, averaging_constant: 0.01}, qscheme: affine, eps: 3.921568627450981e-07}
    optional: true
  - quantizer_name: "*.input_quantizer"
    cfg: {num_bits: 8, unsigned: true, calibrator: {method: moving_average, averaging_constant: 0.01}, qscheme: affine, eps: 3.921568627450981e-07}
    optional: true
  - quantizer_name: "*.weight_quantizer"
    cfg: {num_bits: 8, narrow_range: true, calibrator: {method: min_max}, qscheme: symmetric, eps: 3.921568627450981e-07}
    optional: true
  - quantizer_name: "*.bias_quantizer"
    cfg: {num_bits: 32}
    optional: true
  - quantizer_name: "*.output_quantizer"
    cfg: {num_bits: 8, unsigned: true, calibrator: {method: moving_average, averaging_constant: 0.01}, qscheme: affine, eps: 3.921568627450981e-07}
    optional: true
