# The comparison table on one 90/10 split of Netflix. It takes most of a day on two cores, and an
# interrupted run resumes. Each method has its paper's form, so `backoff` is 0. Settings are the
# paper's, or else the defaults or those of comparison-ml-10m. The cheaper published rows come first.
seed: 2027
datasets: [netflix]
split: {method: random, test: 0.1, repeats: 1, validation: 0.05}
baseline: Biased MF
algorithms:
  - {name: biased-mf, label: Biased MF}
  - {name: svdpp, label: SVD++, params: {backoff: 0}}
  - {name: mrma, label: MRMA (reconstruction), params: {backoff: 0}}
  - {name: sma, label: SMA, params: {learning_rate: 0.001, reg: 0.06, epochs: 250, backoff: 0}}
  - {name: abcf, label: ABCF-style, params: {heads: both, backoff: 0}}
  - {name: llorma, label: LLORMA, params: {backoff: 0}}
  - {name: mrma, label: "MRMA (reconstruction), control: plain average", params: {epochs: 0, backoff: 0}}
  - {name: bpmf, label: BPMF, params: {noise_precision: 2}}
  - name: funk-svd
    label: "SMA's control: plain SGD"
    params: {rank: 200, epochs: 250, schedule: constant, learning_rate: 0.0018, reg: 0.033, init_scale: 0.0015, backoff: 0}
  - {name: biased-mf, label: "Biased MF, tuned", params: {rank: 128}, tune: {trials: 10}}
  - {name: bayes-mf, label: "Bayes MF, no times", params: {time: false}}
  - {name: bayes-mf, label: Bayes MF}
  - {name: autorec, label: I-AutoRec, params: {epochs: 200, backoff: 0}}
  - name: cf-nade
    label: U-CF-NADE, 2 layers
    params: {based: user, layers: 2, factors: 50, batch_size: 1024, context: [0.6, 0.9], decay: 0.001, epochs: 200, backoff: 0}
