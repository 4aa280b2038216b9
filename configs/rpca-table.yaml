# Table 1 of Candès, Li, Ma and Wright (2011). Their outliers of 1 are n / sqrt(rank) in our unit.
datasets:
  - {name: "500", planted: {rows: 500, rank: 25, rate: 1, outlier_kind: signs, outlier_size: 100}, grid: &shares {outliers: [0.05, 0.1]}}
  - {name: "1000", planted: {rows: 1000, rank: 50, rate: 1, outlier_kind: signs, outlier_size: 141.4}, grid: *shares}
  - {name: "2000", planted: {rows: 2000, rank: 100, rate: 1, outlier_kind: signs, outlier_size: 200}, grid: *shares}
split: {repeats: 1}
algorithms:
  - {name: rpca, label: ALM}
  - {name: pca, label: PCA, params: {rank: 25, epochs: 20}, datasets: ["500"]}
