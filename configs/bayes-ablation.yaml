# What each part of bayes-mf is worth, on validation data of MovieLens 1M, at half the default size.
seed: 101
datasets: [movielens-1m]
split: {method: random, test: 0.1, repeats: 2, score_on: validation}
baseline: Every part
algorithms:
  - {name: bayes-mf, label: Every part, params: &half {rank: 31, epochs: 100, burn_in: 30}}
  - {name: bayes-mf, label: No neighbours, params: {<<: *half, neighbours: false}}
  - {name: bayes-mf, label: No implicit feedback, params: {<<: *half, implicit: false}}
  - {name: bayes-mf, label: No time, params: {<<: *half, time: false}}
  - {name: bayes-mf, label: No correction at all, params: {<<: *half, neighbours: false, time: false}}
  - {name: bayes-mf, label: No sequence, params: {<<: *half, sequence: false}}
  - {name: bayes-mf, label: One noise precision, params: {<<: *half, noise: false}}
  - {name: bayes-mf, label: Not ordinal, params: {<<: *half, ordinal: false}}
  - {name: bayes-mf, label: Diagonal priors, params: {<<: *half, full_covariance: false}}
  - {name: bayes-mf, label: No heavy tails, params: {<<: *half, heavy_tails: false}}
  - {name: bayes-mf, label: No over-relaxation, params: {<<: *half, over_relaxation: 1}}
  - {name: bayes-mf, label: Every sweep kept, params: {<<: *half, windows: 70}}
  - {name: bayes-mf, label: With test pairs, params: {<<: *half, test_pairs: true}}
