format_version: 1
methods:
  gda:
    settings: {alpha: 4.0, exponent: -0.5}
    pool_nll: 0.0567
    pool_accuracy: 100.0
    ablations: {}
calibration:
  shots: [1]
  episodes: 1
  queries: 16
  class_share: 1.0
  average: tasks
  ways: null
  confusable: 0.0
  misnamed: 0.0
  unbalanced: 0.0
  accuracy_guard: [0.01]
  tasks: 1
pool:
  bank: [a, b, c]
