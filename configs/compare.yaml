# What `mfbench run FILE` runs on your ratings: from the mean to the most accurate model, untuned.
datasets: [synthetic-100k]
split: {method: random, test: 0.1, repeats: 3}
baseline: biased-mf
algorithms:
  - global-mean
  - bias
  - pmf
  - biased-mf
  - svdpp
  # Without times, which a random split would flatter.
  - {name: bayes-mf, params: {epochs: 60, time: false}}
