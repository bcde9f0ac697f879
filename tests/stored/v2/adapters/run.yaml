methods:
- name: lira-plus
  variant: ''
  settings:
    coefficients:
      zero_shot: {constant: -1.121, log_shots: -0.386, log_classes: 0.033, few_classes: -0.24, few_images: 0.005, empty_classes: 0.306, unevenness: 0.267, zero_shot_nll: -1.681, log_signal: -0.011, log_sets: -0.236}
      names: {constant: -0.258, log_shots: 0.255, log_classes: -0.088, few_classes: -1.111, few_images: -1.631, empty_classes: -0.331, unevenness: -0.603, zero_shot_nll: -0.351, log_signal: 0.494, log_sets: 0.143}
      images: {constant: 3.417, log_shots: 0.258, log_classes: 0.405, few_classes: -0.05, few_images: -0.064, empty_classes: -0.557, unevenness: 0.014, zero_shot_nll: 0.247, log_signal: -0.43, log_sets: 0.235}
      doubt: {constant: -1.055, log_shots: -0.184, log_classes: 0.173, few_classes: -0.513, few_images: -0.156, empty_classes: 0.259, unevenness: 0.327, zero_shot_nll: 0.058, log_signal: 0.419, log_sets: -0.074}
    weight_deviation: 0.2
    scale_deviation: 0.05
    set_deviation: 0.3
    scale_doubt: 0.4
    folds: 4
    features: original
    further_sets: null
- name: lira-plus-pile
  variant: ''
  settings:
    coefficients:
      zero_shot: {constant: -1.121, log_shots: -0.386, log_classes: 0.033, few_classes: -0.24, few_images: 0.005, empty_classes: 0.306, unevenness: 0.267, zero_shot_nll: -1.681, log_signal: -0.011, log_sets: -0.236}
      names: {constant: -0.258, log_shots: 0.255, log_classes: -0.088, few_classes: -1.111, few_images: -1.631, empty_classes: -0.331, unevenness: -0.603, zero_shot_nll: -0.351, log_signal: 0.494, log_sets: 0.143}
      images: {constant: 3.417, log_shots: 0.258, log_classes: 0.405, few_classes: -0.05, few_images: -0.064, empty_classes: -0.557, unevenness: 0.014, zero_shot_nll: 0.247, log_signal: -0.43, log_sets: 0.235}
      doubt: {constant: -1.055, log_shots: -0.184, log_classes: 0.173, few_classes: -0.513, few_images: -0.156, empty_classes: 0.259, unevenness: 0.327, zero_shot_nll: 0.058, log_signal: 0.419, log_sets: -0.074}
    weight_deviation: 0.2
    scale_deviation: 0.05
    set_deviation: 0.3
    scale_doubt: 0.4
    folds: 4
    features: original
    further_sets: null
    pile_coefficients:
      own: {constant: -0.876, log_shots: 0.301, no_images: 0.292, log_classes: -0.038, small_pile: 0.053, agreement: 0.181, confidence: 0.235}
      neighbours: {constant: -0.18, log_shots: -0.22, no_images: 0.42, log_classes: 0.186, small_pile: -0.01, agreement: -0.038, confidence: 0.092}
      evening: {constant: -0.738, log_shots: -0.109, no_images: 0.173, log_classes: 0.242, small_pile: -0.003, agreement: -0.023, confidence: -0.036}
      shares: {constant: -0.834, log_shots: 0.706, no_images: -0.108, log_classes: -0.206, small_pile: 0.028, agreement: 0.022, confidence: 0.12}
      doubt: {constant: -2.112, log_shots: -0.058, no_images: 0.031, log_classes: 0.049, small_pile: 0.017, agreement: 0.003, confidence: 0.007}
- name: lira-plus
  variant: scale_doubt=0.2
  settings:
    coefficients:
      zero_shot: {constant: -1.121, log_shots: -0.386, log_classes: 0.033, few_classes: -0.24, few_images: 0.005, empty_classes: 0.306, unevenness: 0.267, zero_shot_nll: -1.681, log_signal: -0.011, log_sets: -0.236}
      names: {constant: -0.258, log_shots: 0.255, log_classes: -0.088, few_classes: -1.111, few_images: -1.631, empty_classes: -0.331, unevenness: -0.603, zero_shot_nll: -0.351, log_signal: 0.494, log_sets: 0.143}
      images: {constant: 3.417, log_shots: 0.258, log_classes: 0.405, few_classes: -0.05, few_images: -0.064, empty_classes: -0.557, unevenness: 0.014, zero_shot_nll: 0.247, log_signal: -0.43, log_sets: 0.235}
      doubt: {constant: -1.055, log_shots: -0.184, log_classes: 0.173, few_classes: -0.513, few_images: -0.156, empty_classes: 0.259, unevenness: 0.327, zero_shot_nll: 0.058, log_signal: 0.419, log_sets: -0.074}
    weight_deviation: 0.2
    scale_deviation: 0.05
    set_deviation: 0.3
    scale_doubt: 0.2
    folds: 4
    features: original
    further_sets: null
shots: [1]
seeds: [1]
