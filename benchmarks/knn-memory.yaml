# The time and the peak memory of knn on MovieLens 10M.
datasets: [movielens-10m]
split: {method: random, test: 0.1, repeats: 1}
algorithms:
  - {name: knn, grid: {based: [item, user]}}
  - slope-one
