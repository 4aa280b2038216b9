# A tenth of the users and a tenth of the items are new, and only their features are known.
# cmfrec is tuned on a validation part with new users and items of its own. Needs `peers` and `tune`.
datasets:
  - {name: movielens-100k, features: true, split: {method: cold-start, repeats: 5}}
  - {name: movielens-1m, features: true, split: {method: cold-start, repeats: 1}}
baseline: Ridge regression
algorithms:
  - {name: bias, label: Biases alone}
  - {name: ridge, label: Ridge regression, tune: {trials: 10}}
  - name: cmfrec
    label: cmfrec
    params: {epochs: 8}
    tune:
      trials: 12
      ranges: {feature_weight: {low: 0.1, high: 100, log: true}, reg: {low: 0.03, high: 0.2, log: true}}
  - {name: biased-mf, label: ALS, versus: cmfrec}
  - {name: biased-mf, label: "ALS, rank 16", params: {rank: 16, epochs: 5}, versus: cmfrec}
  - {name: bayes-mf, label: Bayes MF, params: {time: false}}
