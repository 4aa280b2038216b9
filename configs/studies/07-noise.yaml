# Does the error within the Δ-ball grow in proportion to Δ?
seed: 2027
datasets:
  - {name: completion, planted: {rows: 200, rank: 3, rate: 0.3}, grid: &noises {noise: [0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3]}}
  - {name: robust PCA, planted: {rows: 100, rank: 3, rate: 1, outliers: 0.05}, grid: *noises}
split: {repeats: 20}
algorithms:
  - {name: apg, label: Within the ball, told: [noise], params: {tolerance: 1e-5, epochs: 3000}, datasets: [completion]}
  - {name: rpca, label: Within the ball, told: [noise], datasets: [robust PCA]}
  - {name: altmin-complete, label: Least squares at the true rank, told: [rank], datasets: [completion]}
study:
  claim: The error within the Δ-ball grows in proportion to Δ, and is zero without noise.
  checks:
    - says: In completion, 100 times the noise gives 100 times the error, within a factor of 1.5
      measure: relative_error
      of: {label: Within the ball, dataset: completion, noise: 0.1}
      over: {label: Within the ball, dataset: completion, noise: 0.001}
      at_least: 67
      at_most: 150
    - says: The same in robust PCA
      measure: relative_error
      of: {dataset: robust PCA, noise: 0.1}
      over: {dataset: robust PCA, noise: 0.001}
      at_least: 67
      at_most: 150
    - {says: Without noise only the solver's tolerance is left, measure: relative_error, of: {label: Within the ball, noise: 0}, at_most: 1e-4}
  also:
    - says: The ball does as well as knowing the rank
      measure: relative_error
      of: {label: Within the ball, dataset: completion, noise: 0.1}
      over: {label: Least squares at the true rank, dataset: completion, noise: 0.1}
      at_most: 1.1
  plots:
    - {kind: sweep, along: noise, y: relative_error}
