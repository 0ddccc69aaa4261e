# Both run the attnquant on PATH. They are verbose, since pre-commit would hide the findings of a
# hook that passes, and serial, since the tool has threads of its own and edits across files.
- id: attnquant
  name: quantize attention
  description: Wrap q, k and v of LibTorch attention in quantizers.
  entry: attnquant -i
  language: system
  types: [c++]
  require_serial: true
  verbose: true
- id: attnquant-check
  name: check that attention is quantized
  description: Fail if LibTorch attention has no quantizers yet.
  entry: attnquant --check
  language: system
  types: [c++]
  require_serial: true
  verbose: true
