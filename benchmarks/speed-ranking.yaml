# ials at rank 128 beside implicit and irspack, in one run. Needs the `peers` extra.
# The sweeps come from speed-ranking-selection.yaml: each peer has the fewest that come within .001
# of its best there, and we have the fewest that reach the better peer's NDCG.
task: ranking
datasets: [ncf-ml-1m, movielens-10m, gowalla]
split: {method: per-user, test: 0.1}
timing: {repeats: 1}
algorithms:
  - {name: implicit, label: implicit 1M, datasets: [ncf-ml-1m], params: {unobserved: 0.25, reg: 10, epochs: 6}}
  - {name: irspack, label: irspack 1M, datasets: [ncf-ml-1m], params: {unobserved: 0.25, reg: 0.007, epochs: 6}}
  - {name: ials, label: iALS 1M, datasets: [ncf-ml-1m], params: {epochs: 8}, versus: irspack 1M}
  - {name: implicit, label: implicit 10M, datasets: [movielens-10m], params: {unobserved: 0.14, reg: 15, epochs: 8}}
  - {name: irspack, label: irspack 10M, datasets: [movielens-10m], params: {unobserved: 0.14, reg: 0.0037, epochs: 8}}
  - {name: ials, label: iALS 10M, datasets: [movielens-10m], params: {epochs: 8}, versus: irspack 10M}
  - {name: implicit, label: implicit Gowalla, datasets: [gowalla], params: {unobserved: 0.035, reg: 4, epochs: 4}}
  - {name: irspack, label: irspack Gowalla, datasets: [gowalla], params: {unobserved: 0.035, reg: 0.0032, epochs: 4}}
  - {name: ials, label: iALS Gowalla, datasets: [gowalla], params: {epochs: 3}, versus: irspack Gowalla}
