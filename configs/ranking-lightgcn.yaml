# Lists of 20 on LightGCN's splits of Gowalla and Yelp2018, out of all items.
# The parameters that are given were chosen on a validation part. GF-CF's are its paper's.
datasets: [gowalla, yelp2018]
task: ranking
split: official
metric: recall@20
cutoffs: [20]
algorithms:
  - {name: popularity, label: Popularity}
  - {name: item-knn, label: Item kNN}
  - {name: bpr, label: BPR}
  - {name: ials, label: iALS}
  - name: graph-filter
    label: GF-CF
    params: {rank: 256, saturation: 0, popularity: 0, weight_popularity: 0.5, tilt: 0}
  - {name: graph-filter, label: Graph filter}
  - name: blend
    label: Blend
    params:
      members:
        - graph-filter
        - {name: ials, params: {rank: 256}}
        - {name: bpr, params: {rank: 128, epochs: 150}}
  - {name: ease, label: EASE, datasets: [gowalla]}
