# The background of a generated scene, behind three moving discs. Needs no download.
datasets: [{video: {}}]
split: {repeats: 3}
algorithms:
  - {name: pca, label: PCA, params: {rank: 2}}
  - {name: rpca, label: Robust PCA}
  - {name: rpca, label: "Robust PCA, noise given", params: {noise: 2, tolerance: 0.01}}
  - {name: rpca, label: "Robust PCA, rank given", params: {rank: 2}}
  - {name: dfc, label: DFC-Proj-Ens, params: {base: rpca, parts: 10}, versus: Robust PCA}
