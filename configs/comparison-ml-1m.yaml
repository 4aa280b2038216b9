# The comparison table on five 90/10 splits of MovieLens 1M. It takes about an hour on two cores.
# Each method has its paper's form, so `backoff` is 0. Settings were chosen on a validation part.
seed: 2027
datasets: [movielens-1m]
split: {method: random, test: 0.1, repeats: 5, validation: 0.05}
baseline: Biased MF, tuned
curves: true
algorithms:
  - {name: biased-mf, label: Biased MF}
  - {name: biased-mf, label: "Biased MF, tuned", params: {rank: 128}, tune: {trials: 25}}
  - {name: svdpp, label: SVD++, params: {backoff: 0}}
  - {name: svdpp, label: timeSVD++ (uses times), params: {time: true, backoff: 0}}
  - {name: llorma, label: LLORMA, params: {backoff: 0}}
  - {name: autorec, label: I-AutoRec, params: {epochs: 200, backoff: 0}, early_stopping: true}
  - name: autorec
    label: U-AutoRec
    params: {based: user, epochs: 200, largest_step: 0.0007, backoff: 0}
    early_stopping: true
  - {name: cf-nade, label: I-CF-NADE, params: {layers: 2, epochs: 250, backoff: 0}}
  - {name: cf-nade, label: "I-CF-NADE, 1 layer", params: {epochs: 250, backoff: 0}, max_splits: 3}
  - {name: cf-nade, label: "U-CF-NADE, 1 layer", params: {based: user, epochs: 250, backoff: 0}, max_splits: 3}
  - {name: cf-nade, label: "U-CF-NADE, 2 layers", params: {based: user, layers: 2, epochs: 250, backoff: 0}, max_splits: 3}
  - {name: sma, label: SMA, params: {backoff: 0}}
  # SMA's weights come to about 1.8 for every rating, so it should act like this plain SGD.
  - name: funk-svd
    label: "SMA's control: plain SGD"
    params: {rank: 200, epochs: 250, schedule: constant, learning_rate: 0.0018, reg: 0.044, init_scale: 0.0015, backoff: 0}
    early_stopping: {patience: 60}
  - {name: mrma, label: MRMA (reconstruction), params: {backoff: 0}}
  - {name: mrma, label: "MRMA (reconstruction), control: plain average", params: {epochs: 0, backoff: 0}}
  - {name: abcf, label: ABCF-style, params: {backoff: 0}}
  - {name: abcf, label: "ABCF-style, user's history only", params: {heads: user, backoff: 0}}
  - {name: bpmf, label: BPMF, params: {noise_precision: 2}}
  - {name: bayes-mf, label: "Bayes MF, no times", params: {time: false}}
  - {name: bayes-mf, label: Bayes MF}
