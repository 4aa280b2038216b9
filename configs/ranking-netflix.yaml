# Lists for held-out Netflix users, by the protocol of Mult-VAE (Liang et al. 2018).
# EASE's regularization is its paper's (Steck 2019), so the 40,000 validation users are unused.
datasets: [{name: netflix, threshold: 4, user_core: 5}]
task: ranking
split: {method: held-out-users, users: 40000, excluded_users: 40000, history: 0.8}
metric: ndcg@100
cutoffs: [20, 50]
algorithms:
  - {name: popularity, label: Popularity}
  - {name: ease, label: EASE, params: {reg: 1000}}
