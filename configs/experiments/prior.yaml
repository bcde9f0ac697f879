# Table 4: sensitivity to the normal-inverse-gamma prior.
#   lira eval --config configs/experiments/prior.yaml --root DATA
data: caltech101
methods:
  - name: lira
    sweep:
      - {kappa0: 0.05, alpha0: 0.5, beta0: 0.05}
      - {kappa0: 0.04, alpha0: 0.4, beta0: 0.04}
      - {kappa0: 0.03, alpha0: 0.3, beta0: 0.03}
      - {kappa0: 0.02, alpha0: 0.2, beta0: 0.02}
      - {kappa0: 0.01, alpha0: 0.1, beta0: 0.01}
shots: [1]
out: runs/prior
