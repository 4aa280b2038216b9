# Do random starts reach the global optimum, with and without the regularisers?
seed: 2027
datasets:
  - {name: completion, planted: {rows: 100, rank: 3}, grid: {oversampling: [2, 2.5, 3, 4, 6]}}
  - {name: sensing, planted: {rows: 20, rank: 2, sampling: gaussian}, grid: {oversampling: [1.5, 2, 3, 6]}}
  - {name: robust PCA, planted: {rows: 100, rank: 3, rate: 1}, grid: {outliers: [0.05, 0.1, 0.2, 0.3, 0.4]}}
split: {repeats: 50}
algorithms:
  - name: gradient-descent
    label: GD, regularised
    told: [rank]
    params: {start: random, tolerance: 1e-6}
    datasets: [completion, sensing]
  - name: gradient-descent
    label: GD, plain
    told: [rank]
    params: {start: random, tolerance: 1e-6, balance: 0, row_penalty: 0}
    datasets: [completion, sensing]
  - {name: rpca, label: "GD, regularised", told: [rank], params: {start: random, epochs: 500, row_penalty: 1}, datasets: [robust PCA]}
  - {name: rpca, label: "GD, plain", told: [rank], params: {start: random, epochs: 500, balance: 0}, datasets: [robust PCA]}
  - {name: altmin-complete, label: AltMin, told: [rank], params: &alternating {start: random, epochs: 300, tolerance: 1e-6}, datasets: [completion]}
  - {name: altmin-sense, label: AltMin, told: [rank], params: *alternating, datasets: [sensing]}
  - name: gauss-newton
    label: Gauss-Newton, falling ridge
    told: [rank]
    params: {start: random, epochs: 100, tolerance: 1e-6}
    datasets: [completion]
study:
  claim: Given enough samples, random starts reach the global optimum.
  checks:
    - {says: In completion, measure: success, of: {label: "GD, regularised", dataset: completion, oversampling: 6}, at_least: 0.85}
    - {says: In sensing, measure: success, of: {label: "GD, regularised", dataset: sensing, oversampling: 6}, at_least: 0.85}
    - {says: In robust PCA, measure: success, of: {label: "GD, regularised", outliers: 0.05}, at_least: 0.85}
  also:
    - {says: The regularisers add successes in completion, measure: success, of: {label: "GD, regularised", dataset: completion}, minus: {label: "GD, plain", dataset: completion}, at_least: 0.05}
    - {says: They do in sensing, measure: success, of: {label: "GD, regularised", dataset: sensing}, minus: {label: "GD, plain", dataset: sensing}, at_least: 0.05}
    - {says: They do in robust PCA, measure: success, of: {label: "GD, regularised", dataset: robust PCA}, minus: {label: "GD, plain", dataset: robust PCA}, at_least: 0.05}
    - says: Plain AltMin succeeds at 2.5 times the degrees of freedom
      measure: success
      of: {label: AltMin, dataset: completion, oversampling: 2.5}
      at_least: 0.85
  plots:
    - {kind: sweep, along: oversampling, y: success}
    - {kind: sweep, along: outliers, y: success}
