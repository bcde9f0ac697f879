format_version: 1
methods:
  lira-plus:
    settings:
      coefficients:
        clip: {constant: -1.088, log_shots: -0.476, log_classes: 0.185, few_classes: 0.327, few_images: -0.625, zero_shot_nll: -1.679}
        debiased_clip: {constant: -1.203, log_shots: -0.265, log_classes: -0.358, few_classes: 0.064, few_images: 0.187, zero_shot_nll: -0.382}
        gaussian: {constant: 0.615, log_shots: 0.493, log_classes: -0.038, few_classes: -0.518, few_images: 0.062, zero_shot_nll: 0.529}
        ridge: {constant: 0.383, log_shots: 0.138, log_classes: 0.126, few_classes: -0.024, few_images: 0.753, zero_shot_nll: -1.269}
        rarity: {constant: 1.263, log_shots: 1.231, log_classes: 0.139, few_classes: 0.086, few_images: 0.17, zero_shot_nll: 0.2}
    pool_nll: 0.3
    pool_accuracy: 89
calibration: {}
pool: {}
