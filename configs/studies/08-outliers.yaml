# Do outliers break PCA but not robust PCA, and where does robust PCA break?
seed: 2027
datasets:
  - name: scattered
    planted: {rows: 200, rank: 5, rate: 1, outliers: 0.05, outlier_kind: signs}
    grid: &sizes {outlier_size: [0.1, 1, 10, 100]}
  - {name: whole columns, planted: {rows: 200, rank: 5, rate: 1, outliers: 0.05, outlier_kind: columns}, grid: *sizes}
  - name: transition
    planted: {rows: 100, rate: 1, outlier_kind: signs}
    grid: {rank: [2, 5, 10, 15, 20, 30, 40], outliers: [0.02, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4]}
split: {repeats: 20}
algorithms:
  - {name: pca, label: PCA, told: [rank], params: {epochs: 50}, datasets: [scattered, whole columns]}
  - {name: rpca, label: Robust PCA, params: {growth: 1.2}}
  - {name: rpca, label: "Robust PCA, told the rank", told: [rank], params: {epochs: 150}}
study:
  claim: Outliers break PCA but not robust PCA.
  checks:
    - {says: 5% outliers of size 10 break PCA, measure: relative_error, of: {label: PCA, dataset: scattered, outlier_size: 10}, at_least: 0.1}
    - {says: Robust PCA recovers at every size, measure: success, of: {label: Robust PCA, dataset: scattered}, at_least: 0.9}
  also:
    - {says: It recovers whole corrupted columns, measure: success, of: {label: Robust PCA, dataset: whole columns}, at_least: 0.9}
    - {says: It recovers a fifth of full rank with 20% outliers, measure: success, of: {label: Robust PCA, rank: 20, outliers: 0.2}, at_least: 0.5}
  plots:
    - {kind: sweep, along: outlier_size, y: relative_error}
    - {kind: map, x: outliers, y: rank}
