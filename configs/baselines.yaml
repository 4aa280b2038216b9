# Every baseline with its defaults, on five 90/10 splits of MovieLens 1M.
seed: 0
datasets: [movielens-1m]
split: {method: random, test: 0.1, repeats: 5}
algorithms:
  - global-mean
  - bias
  - funk-svd
  - {name: funk-svd, params: {solver: als}}
  - pmf
  - {name: pmf, params: {solver: als}}
  - {name: pmf, params: {logistic: true}}
  - {name: pmf, params: {adaptive: true}}
  - biased-mf
  - {name: biased-mf, params: {solver: als}}
