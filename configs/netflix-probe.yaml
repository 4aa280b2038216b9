# The factor and Bayesian models with their defaults, trained without Netflix's probe and scored on it.
# The probe holds each user's latest ratings, so its errors are far above those of a random split.
seed: 2027
datasets: [netflix]
split: {method: official, sets: [probe]}
baseline: Biased MF
algorithms:
  - {name: bias, label: Bias}
  - {name: biased-mf, label: Biased MF}
  - {name: funk-svd, label: Funk SVD}
  - {name: pmf, label: "Adaptive PMF, rank 10", params: {adaptive: true, logistic: true, rank: 10}}
  - {name: svdpp, label: SVD++}
  - {name: svdpp, label: timeSVD++, params: {time: true}}
  - {name: bpmf, label: BPMF}
  - {name: bayes-mf, label: Bayes MF}
