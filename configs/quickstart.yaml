# The baselines on a small synthetic dataset. Needs no download.
seed: 0
datasets: [synthetic-100k]
split: {method: random, test: 0.1, repeats: 3}
algorithms:
  - global-mean
  - bias
  - funk-svd
  - pmf
  - biased-mf
  - {name: biased-mf, params: {solver: als}}
