# What the users' and the films' features add on MovieLens 100K's official split u1.
datasets: [{name: movielens-100k, features: true}]
split: {method: official, sets: [u1]}
seeds: 3
baseline: "Bayes MF, no times or features"
algorithms:
  - {name: biased-mf, label: "ALS, no features", params: {solver: als, features: false}}
  - {name: biased-mf, label: ALS}
  - {name: bayes-mf, label: "Bayes MF, no times or features", params: {time: false, features: false}}
  - {name: bayes-mf, label: "Bayes MF, no times", params: {time: false}}
  - {name: bayes-mf, label: Bayes MF}
  # A higher rank and a longer chain were slightly better on a validation part.
  - {name: bayes-mf, label: "Bayes MF, no times, longer", params: {time: false, rank: 32, epochs: 1200}}
  - {name: bayes-mf, label: "Bayes MF, longer", params: {rank: 32, epochs: 1200}}
