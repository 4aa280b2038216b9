# The lowest RMSE that mfbench reaches on MovieLens 10M, on the comparison table's first split.
# It takes 17 minutes on one core.
seed: 2027
datasets: [movielens-10m]
split: {method: random, test: 0.1, repeats: 1, validation: 0.05}
algorithms:
  - name: bayes-mf
    label: Bayes MF, no times, larger and longer
    params: {time: false, rank: 127, epochs: 300}
