# The rows that Cai, Candès and Shen (2010) publish for SVT; docs/benchmarks/matrices.md has theirs.
# Their tau is 5n for entries of variance `rank`, which is a `threshold` of 5 / sqrt(rank).
datasets:
  - {name: "1000, rank 10", planted: {rows: 1000, rank: 10, oversampling: 6}}
  - {name: "1000, rank 50", planted: {rows: 1000, rank: 50, oversampling: 4}}
  - {name: "1000, rank 100", planted: {rows: 1000, rank: 100, oversampling: 3}}
  - {name: "5000, rank 10", planted: {rows: 5000, rank: 10, oversampling: 6}}
  - {name: "5000, rank 50", planted: {rows: 5000, rank: 50, oversampling: 5, repeats: 1}}
  - {name: "10000, rank 10", planted: {rows: 10000, rank: 10, oversampling: 6, repeats: 1}}
  - {name: "30000, rank 10", planted: {rows: 30000, rank: 10, oversampling: 6, repeats: 1}}
  - {name: "1000, rank 10, noise 0.01", planted: {rows: 1000, rank: 10, oversampling: 6, noise: 0.01}}
  - {name: "1000, rank 10, noise 0.1", planted: {rows: 1000, rank: 10, oversampling: 6, noise: 0.1}}
  - {name: "1000, rank 10, noise 1", planted: {rows: 1000, rank: 10, oversampling: 6, noise: 1}}
split: {repeats: 3}
algorithms:
  - name: svt
    label: SVT
    params: {threshold: 1.5811}
    datasets: ["1000, rank 10", "5000, rank 10", "10000, rank 10", "30000, rank 10"]
  - {name: svt, label: SVT, params: {threshold: 0.7071}, datasets: ["1000, rank 50", "5000, rank 50"]}
  - {name: svt, label: SVT, params: {threshold: 0.5}, datasets: ["1000, rank 100"]}
  - {name: svt, label: SVT, params: {noise: 0.01}, datasets: ["1000, rank 10, noise 0.01"]}
  - {name: svt, label: SVT, params: {noise: 0.1}, datasets: ["1000, rank 10, noise 0.1"]}
  - {name: svt, label: SVT, params: {noise: 1}, datasets: ["1000, rank 10, noise 1"]}
