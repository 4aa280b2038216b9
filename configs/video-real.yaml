# Real clips that you supply (datasets/README.md), scored against the undivided solver's background.
datasets:
  - {name: Escalator, path: data/escalator_data.mat, video: {}}
  - {name: Bootstrap, path: data/bootstrap-600-gray.zip, video: {frames: 300}}
algorithms:
  - {name: pyrpca, label: pyrpca, grid: {blas_threads: [1, 2]}, datasets: [Escalator]}
  - {name: rpca, label: Robust PCA, params: {growth: 1.5}, versus: pyrpca (blas_threads=2)}
  - {name: dfc, label: DFC-Proj-Ens, params: {base: {name: rpca, params: {growth: 1.5}}, parts: 20}, versus: Robust PCA}
