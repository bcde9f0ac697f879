dataset: toy
backbone: unknown
split: bank
content: fca7ed503f272ac3
templates: []
weights: null
precision: float32
protocol: {views: 0, crop_area: 0.5, centre_crop: true, raw_prototypes: false, underscores: false}
skip_unreadable: false
base_to_new: true
imbalance: 2.0
classes: new
adapter:
  method: tip
  variant: ''
  settings: {alpha: 0.39, beta: 3.57, exponent: 0.0, raw_query: false, features: original}
  tuning: none
  version: 0.1.0
