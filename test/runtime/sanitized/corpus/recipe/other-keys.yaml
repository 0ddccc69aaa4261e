quant_cfg:
  - {op: attention, preset: fp8_kv, shared_scale: kv, optional: true}
  - {op: linear, cfg: {unsigned: true, type: dynamic, pass_through_bwd: false}}
  - {op: linear, cfg: {num_bits: e4m3, use_constant_amax: true}, enable: false}
  - {op: linear, cfg: {bias: {-2: null, type: dynamic}}}
  - {op: linear, cfg: {rotate: {enable: true, mode: rotate_back}}}
  - {op: linear, cfg: {rotate: {enable: true, unpaired: true}}}
  - {op: conv, cfg: {qscheme: symmetric, eps: 0.001, calibrator: {method: moving_average, averaging_constant: 0.5}}}
  - {op: conv, cfg: {calibrator: {method: entropy, stride: 4}}}
  - {op: conv, cfg: {calibrator: {method: mse_search, start_multiplier: 0.5, stop_multiplier: 2}}}
