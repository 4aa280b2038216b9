# Five planted keywords in each of 500 generated documents. Needs no download.
datasets: [{documents: {}}]
split: {repeats: 3}
algorithms:
  - {name: global-mean, label: Most frequent words}
  - {name: pca, label: What LSI leaves, params: {rank: 10}}
  - {name: rpca, label: Robust PCA, params: {penalty: 30, sparsity: 0.04, tolerance: 0.01}}
