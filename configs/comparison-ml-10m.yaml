# The comparison table on three 90/10 splits of MovieLens 10M, or on one for the slowest rows.
# It takes about an hour on two cores. Each method has its paper's form, so `backoff` is 0.
# Settings that a paper does not give were chosen on a validation part of the training ratings.
seed: 2027
datasets: [movielens-10m]
split: {method: random, test: 0.1, repeats: 3, validation: 0.05}
baseline: Biased MF
algorithms:
  - {name: biased-mf, label: Biased MF}
  # The recipe of Rendle, Zhang and Koren 2019. The start is ours: libFM's 0.1 leaves noise in the vectors.
  - name: biased-mf
    label: Biased MF, tuned
    params: {rank: 512, epochs: 128, schedule: constant, learning_rate: 0.003, reg: 0.04, init_scale: 0.02}
  - {name: svdpp, label: SVD++, params: {backoff: 0}}
  - {name: llorma, label: LLORMA, params: {backoff: 0}, max_splits: 1}
  - {name: autorec, label: I-AutoRec, params: {epochs: 200, backoff: 0}, max_splits: 1}
  # The paper's network. Its steps of 0.0005 and contexts of any size would need many more epochs.
  - name: cf-nade
    label: U-CF-NADE, 2 layers
    params: {based: user, layers: 2, factors: 50, batch_size: 1024, context: [0.6, 0.9], decay: 0.012, epochs: 240, backoff: 0}
    max_splits: 1
  - {name: sma, label: SMA, params: {learning_rate: 0.001, reg: 0.06, epochs: 190, backoff: 0}}
  # SMA's weights come to about 1.8 for every rating, so it should act like this plain SGD.
  - name: funk-svd
    label: "SMA's control: plain SGD"
    params: {rank: 200, epochs: 190, schedule: constant, learning_rate: 0.0018, reg: 0.033, init_scale: 0.0015, backoff: 0}
  - {name: mrma, label: MRMA (reconstruction), params: {epochs: 20, backoff: 0}, early_stopping: {patience: 3}}
  - {name: mrma, label: "MRMA (reconstruction), control: plain average", params: {epochs: 0, backoff: 0}}
  - {name: abcf, label: ABCF-style, params: {heads: both, backoff: 0}, max_splits: 1}
  - {name: abcf, label: "ABCF-style, user's history only", params: {heads: user, backoff: 0}}
  - {name: bpmf, label: BPMF, params: {noise_precision: 2}}
  - {name: bayes-mf, label: "Bayes MF, no times", params: {time: false}}
