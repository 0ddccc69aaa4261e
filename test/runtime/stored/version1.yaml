# The first release calibrated this recipe and wrote version1.safetensors. Neither file may change.
version: 1
quant_cfg:
  - {quantizer_name: n0, cfg: {num_bits: e4m3, axis: 1, pass_through_bwd: false}, note: per head}
  - {quantizer_name: n1, cfg: {num_bits: 4, narrow_range: true, block_sizes: {-1: 8, type: dynamic}}}
  - {quantizer_name: n2, cfg: {num_bits: e2m1, block_sizes: {-1: 16, type: dynamic, scale_bits: e4m3}}}
  - {quantizer_name: n3, cfg: {num_bits: 6, bias: {-2: null, -4: null, method: max_min}}}
  - {quantizer_name: n4, cfg: {qscheme: affine, unsigned: true, calibrator: moving_average}}
  - {quantizer_name: n5, cfg: {calibrator: {method: percentile, percentile: 90}}}
  - {quantizer_name: n6, cfg: {constant_amax: 3, rotate: {enable: true, block_size: 4}}}
  - {quantizer_name: 'n[78]', cfg: {num_bits: 5, qscheme: symmetric}, shared_scale: pair}
