# The latest tenth of the ratings, predicted from the rest: what timestamps are worth in earnest.
# You supply MovieTweetings; datasets/README.md names the file.
seed: 2027
seeds: 3
datasets: [movielens-1m, {name: MovieTweetings, path: data/movietweetings-100k.zip}]
split: {method: temporal, test: 0.1}
baseline: Bayes MF, no times
algorithms:
  - {name: biased-mf, label: "Biased MF, tuned", params: {rank: 128}, tune: {trials: 10}}
  - {name: svdpp, label: timeSVD++, params: {time: true, backoff: 0}}
  - {name: bayes-mf, label: "Bayes MF, no times", params: {time: false}}
  - {name: bayes-mf, label: Bayes MF}
