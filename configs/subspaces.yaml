# Noisy points near five subspaces, with outliers. Needs no download.
datasets: [{subspaces: {points: 60, dimension: 20, size: 100, noise: 0.5}}]
split: {repeats: 3}
algorithms:
  - {name: knn-graph, label: Nearest neighbours}
  - {name: lrr, label: LRR}
  - {name: lrr, label: DFC-LRR, grid: {parts: [2, 4]}, versus: LRR}
