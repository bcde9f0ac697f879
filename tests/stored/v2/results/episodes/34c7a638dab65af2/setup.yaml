dataset: toy
backbone: unknown
split: bank
content: 8da48547d349d9c3
templates: []
weights: null
precision: float32
protocol: {views: 0, crop_area: 0.5, centre_crop: true, raw_prototypes: false, underscores: false}
skip_unreadable: false
adapter:
  method: lira
  variant: ''
  settings:
    gamma_clip: 0.8409
    gamma_llr: 1.4142
    alpha: 1.0
    clip_exponent: -0.125
    llr_exponent: 0.375
    gate: [0.0, 1.0, 1.0]
    gate_slope: 5.0
    gate_threshold: 0.5
    kappa0: 0.05
    alpha0: 0.5
    beta0: 0.05
    epsilon: 1.0e-06
    few_class_floor: true
    features: original
  tuning: none
  version: 0.1.0
