# mfbench beside LIBMF and cmfrec, in one run. Needs the `peers` extra.
# Settings come from speed-selection.yaml; docs/benchmarks/performance.md has the method.
seed: 0
datasets: [movielens-1m]
split: {method: random, test: 0.1, repeats: 5}
timing: {repeats: 3}
algorithms:
  # The cost of an epoch.
  - {name: libmf, label: LIBMF 32, params: {rank: 32, epochs: 20, bins: 8}}
  - {name: biased-mf, label: SGD 32, params: {rank: 32, epochs: 20}, versus: LIBMF 32}
  - {name: libmf, label: LIBMF 128, params: {rank: 128, epochs: 10, bins: 8}}
  - {name: biased-mf, label: SGD 128, params: {rank: 128, epochs: 10}, versus: LIBMF 128}

  # The quickest fit to an RMSE of .845.
  - {name: libmf, label: LIBMF to .845, params: {rank: 64, epochs: 6, reg: 0.035, bins: 8}}
  - name: biased-mf
    label: SGD to .845
    versus: LIBMF to .845
    params:
      rank: 32
      epochs: 5
      learning_rate: 0.08
      bias_learning_rate: 0.015
      init_scale: 0.03
      reg: 0.7
      reg_per: sqrt
      reg_user_bias: 4
      reg_item_bias: 4

  # ALS, to cmfrec's RMSE.
  - {name: cmfrec, label: cmfrec 32, params: {rank: 32, epochs: 8, reg: 0.07}}
  - {name: biased-mf, label: ALS 32, params: {solver: als, rank: 32, epochs: 5}, versus: cmfrec 32}
  - {name: cmfrec, label: cmfrec 64, params: {rank: 64, epochs: 8, reg: 0.07}}
  - {name: biased-mf, label: ALS 64, params: {solver: als, rank: 64, epochs: 4}, versus: cmfrec 64}
