# What `mfbench run FILE` runs on clicks or purchases: the ranking models, untuned.
datasets: [synthetic-100k]
task: ranking
# With timestamps, `mfbench run FILE` holds out each user's latest item instead.
split: {method: random, test: 0.2, repeats: 3}
baseline: item-knn
algorithms: [popularity, item-knn, bpr, ials, ease, graph-filter]
