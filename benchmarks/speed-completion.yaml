# The completion solvers beside their peers, in one run. docs/benchmarks/performance.md says how to install those.
datasets:
  - {name: planted, planted: {rows: 1000, rank: 10, rate: 0.12}}
  - movielens-1m
split: {method: random, test: 0.1, repeats: 2}
timing: {repeats: 2}
algorithms:
  # To a relative error of 1e-4, without being told the rank.
  - {name: matrix-completion, params: {tolerance: 5.5e-5}, label: matrix-completion, datasets: [planted]}
  - {name: apg, params: {tolerance: 5.0e-5}, label: APG, datasets: [planted], versus: matrix-completion}
  - {name: svt, params: {tolerance: 5.5e-5}, label: SVT, datasets: [planted], versus: matrix-completion}

  # The same penalty and rank cap. On validation data, each tolerance is the loosest of those tried
  # that came within .001 of that solver's best RMSE.
  - name: r-softimpute
    label: softImpute
    params: {max_rank: 20, penalty: 22, tolerance: 1.0e-5, epochs: 100}
    datasets: [movielens-1m]
  - name: apg
    label: APG
    params: {max_rank: 20, penalty: 22, tolerance: 0.1}
    datasets: [movielens-1m]
    versus: softImpute
