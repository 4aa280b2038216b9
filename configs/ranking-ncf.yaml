# Lists on NCF's split of MovieLens 1M: each user's latest film, among 99 fixed others and among all.
# The parameters that are given were chosen on a validation part: each user's latest training film.
datasets: [ncf-ml-1m]
task: ranking
split: official
metric: sampled_ndcg@10
cutoffs: [10]
seeds: 2
baseline: EASE
algorithms:
  - {name: popularity, label: Popularity}
  - {name: biased-mf, label: Biased MF}
  - {name: item-knn, label: Item kNN}
  - {name: bpr, label: BPR}
  - {name: graph-filter, label: Graph filter}
  - {name: ease, label: EASE}
  - {name: ials, label: iALS, params: &large {rank: 192, epochs: 16, steps: 3}}
  - name: blend
    label: Blend
    params:
      weights: [2, 1, 1, 1.5]
      members:
        - {name: ials, params: *large}
        - {name: ials, params: {rank: 48, epochs: 16, steps: 3, reg: 0.003}}
        - {name: graph-filter, params: {saturation: 0.3}}
        - {name: ease, params: {reg: 500}}
  - {name: ease, label: "EASE, recent films first", params: {half_life: 4, lasting: 0.02}}
  - name: blend
    label: "Blend, recent films first"
    params:
      members:
        - {name: ials, params: *large}
        - {name: ease, params: {half_life: 2, lasting: 0.01}}
        - {name: ease, params: {half_life: 12}}
