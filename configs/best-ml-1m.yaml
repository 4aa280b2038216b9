# The lowest RMSE that mfbench reaches on the comparison table's splits. About 70 seconds a split.
seed: 2027
datasets: [movielens-1m]
split: {method: random, test: 0.1, repeats: 5, validation: 0.05}
algorithms:
  - {name: bayes-mf, label: "Bayes MF, larger and longer", params: {rank: 95, epochs: 500, windows: 20}}
