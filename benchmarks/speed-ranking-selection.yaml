# Chooses the sweeps for speed-ranking.yaml, on a validation part. Needs the `peers` extra.
# Each peer gets the weights that `ials` chooses for itself; implicit has only one penalty for all.
task: ranking
datasets: [ncf-ml-1m, movielens-10m, gowalla]
split: {method: per-user, test: 0.1, score_on: validation}
algorithms:
  - {name: ials, label: iALS, grid: {epochs: [3, 4, 6, 8]}}
  - {name: implicit, label: implicit 1M, datasets: [ncf-ml-1m], params: {unobserved: 0.25, reg: 10}, grid: &sweeps {epochs: [4, 6, 10]}}
  - {name: irspack, label: irspack 1M, datasets: [ncf-ml-1m], params: {unobserved: 0.25, reg: 0.007}, grid: *sweeps}
  - {name: implicit, label: implicit 10M, datasets: [movielens-10m], params: {unobserved: 0.14, reg: 15}, grid: &few {epochs: [4, 8]}}
  - {name: irspack, label: irspack 10M, datasets: [movielens-10m], params: {unobserved: 0.14, reg: 0.0037}, grid: *few}
  - {name: implicit, label: implicit Gowalla, datasets: [gowalla], params: {unobserved: 0.035, reg: 4}, grid: *sweeps}
  - {name: irspack, label: irspack Gowalla, datasets: [gowalla], params: {unobserved: 0.035, reg: 0.0032}, grid: *sweeps}
