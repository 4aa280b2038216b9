# A few epochs of every rating algorithm at 1, 10 and 100 million synthetic ratings. The last are
# the files that benchmarks/netflix_files.py writes. It measures time and memory, and not accuracy.
datasets:
  - synthetic-1m
  - synthetic-10m
  - {name: synthetic Netflix files, path: ../data/synthetic-netflix}
split: {method: random, test: 0.1, repeats: 1}
algorithms:
  - {name: bias, label: Bias}
  - {name: biased-mf, label: Biased MF, stop_after: 3}
  - {name: biased-mf, label: "Biased MF, ALS", params: {solver: als}, stop_after: 2}
  - {name: funk-svd, label: Funk SVD, stop_after: 3, params: {backoff: 0}}
  - {name: pmf, label: PMF, stop_after: 3}
  - {name: svdpp, label: SVD++, stop_after: 2, params: {backoff: 0}}
  - {name: svdpp, label: timeSVD++, params: {time: true, backoff: 0}, stop_after: 2}
  - {name: llorma, label: "LLORMA, anchors of 1 epoch", params: {local_epochs: 1, anchors: 3, backoff: 0}}
  - {name: autorec, label: I-AutoRec, stop_after: 2, params: {backoff: 0}}
  - {name: cf-nade, label: U-CF-NADE, params: {based: user, layers: 2, factors: 50, backoff: 0}, stop_after: 2}
  - {name: sma, label: SMA, params: {epochs: 2, backoff: 0}}
  - {name: mrma, label: "MRMA (reconstruction), 3 ranks", params: {ranks: [10, 50, 100], pretrain_epochs: 1, epochs: 2, backoff: 0}}
  - {name: abcf, label: "ABCF-style, context of 16", params: {context: 16, heads: user, backoff: 0}, stop_after: 2}
  - {name: bpmf, label: BPMF, stop_after: 2}
  # The fewest sweeps that fill all its windows and weigh its correction, so the memory is a whole fit's.
  - {name: bayes-mf, label: Bayes MF, params: {epochs: 20, burn_in: 10}}
  - {name: altmin-complete, label: AltMin, stop_after: 2}
  - {name: gradient-descent, label: Gradient descent, stop_after: 2}
  - {name: gauss-newton, label: "Gauss-Newton, 3 inner steps", params: {inner_steps: 3}, stop_after: 2}
  - {name: apg, label: APG, params: &capped {max_rank: 8}, stop_after: 3}
  - {name: soft-impute, label: SoftImpute, params: *capped, stop_after: 3}
  - {name: alm, label: ALM, params: *capped, stop_after: 3}
  - {name: svt, label: SVT, params: *capped, stop_after: 3}
  - {name: dfc, label: DFC of Biased MF, params: {base: {name: biased-mf, params: {rank: 16, epochs: 2}}}}
