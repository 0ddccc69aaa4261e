# Four bits are too few to share one scale across a tensor, so each token of
# each head gets its own.
version: 1
quant_cfg:
  - quantizer_name: '*[kv]_bmm_quantizer'
    cfg: {num_bits: 4, type: dynamic, block_sizes: {-1: null}}
    note: one scale per token
