dataset: toy
backbone: unknown
split: bank
content: 8da48547d349d9c3
templates: []
weights: null
precision: float32
protocol: {views: 0, crop_area: 0.5, centre_crop: true, raw_prototypes: false, underscores: false}
skip_unreadable: false
unlabelled: test
adapter:
  method: zero-shot
  variant: ''
  settings: {}
  tuning: none
  version: 0.1.0
