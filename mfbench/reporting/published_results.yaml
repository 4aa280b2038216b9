# Published results, by dataset and protocol. The classes in published_results.py describe the keys.
protocols:
  - &random {name: random 90/10, task: rating, split: {method: random, test: 0.1}}
  # Ten folds train on the same fraction of the data as a 90/10 split.
  - &ten_fold {name: 10-fold, task: rating, split: {method: kfold, folds: 10}, comparable: *random}
  - &any_random {name: random, task: rating, split: {method: random}}
  - &u1 {name: official u1, task: rating, split: {method: official, sets: [u1]}}
  # For the datasets that have one official test set. That of Netflix is the probe.
  - &official {name: official, task: rating, split: {method: official}}
  - &official_lists {name: official, task: ranking, split: {method: official}}

benchmarks:
  - edition: douban
    protocol: *official
    is_leaderboard: true
    results:
      - {method: GLocal-K, scores: {rmse: "0.7208"}, source: "Han et al. 2021, the README of their code", caveats: [its authors' code selects on the test set]}
      - {method: IMC-GAE, scores: {rmse: "0.7211"}, source: The README of its authors' code}
      - {method: MG-GAT, scores: {rmse: "0.727"}, source: A public summary, caveats: [second-hand, uses side information]}
      - {method: GC-MC, scores: {rmse: "0.734"}, source: A public summary, caveats: [second-hand, uses side information]}
      - {method: sRGCNN, scores: {rmse: "0.80"}, source: A public summary, caveats: [second-hand, uses side information]}

  - edition: flixster
    protocol: *official
    is_leaderboard: true
    results:
      - {method: IMC-GAE, scores: {rmse: "0.8838"}, source: The README of its authors' code}
      - {method: IGMC, scores: {rmse: "0.8746"}, source: The run log in its authors' code}
      - {method: MG-GAT, scores: {rmse: "0.876"}, source: A public summary, caveats: [second-hand, uses side information]}
      - {method: GC-MC, scores: {rmse: "0.917"}, source: A public summary, caveats: [second-hand, uses side information]}
      - {method: sRGCNN, scores: {rmse: "0.93"}, source: A public summary, caveats: [second-hand, uses side information]}

  - edition: movielens-100k
    protocol: *random
    results:
      - {method: "LLORMA, rank 10", scores: {rmse: "0.8985"}, source: Lee et al. 2016, caveats: [its authors' code selects on the test set], algorithm: llorma, params: {rank: 10, anchors: 50}}

  - edition: movielens-100k
    protocol: *u1
    is_leaderboard: true
    results:
      - {method: "myFM, ordered probit", scores: {rmse: "0.8808"}, source: Its author's example notebook, caveats: [uses timestamps, uses side information]}
      - {method: myFM, scores: {rmse: "0.8833"}, source: Its author's example notebook, caveats: [uses timestamps, uses side information]}
      - {method: GLocal-K, scores: {rmse: "0.8889"}, source: "Han et al. 2021, the README of their code", caveats: [its authors' code selects on the test set]}
      - {method: Sparse FC, scores: {rmse: "0.890"}, source: Muller et al. 2018, caveats: [second-hand]}

  - edition: movielens-10m
    protocol: *random
    results:
      - {method: Biased MF, scores: {rmse: "0.803"}, source: Sedhain et al. 2015, caveats: [its rank and solver are not stated], algorithm: biased-mf}
      - {method: "Funk SVD, rank 20", scores: {rmse: "0.8220"}, source: Lee et al. 2013, algorithm: funk-svd, params: {rank: 20, solver: sgd}}
      - {method: LLORMA, scores: {rmse: "0.7815"}, source: Lee et al. 2013, caveats: [its authors' code selects on the test set], algorithm: llorma, params: {rank: 20, anchors: 50}}
      - {method: I-AutoRec, scores: {rmse: "0.782"}, source: Sedhain et al. 2015, algorithm: autorec, params: {based: item, hidden: 500}}
      - {method: U-AutoRec, scores: {rmse: "0.867"}, source: Sedhain et al. 2015, algorithm: autorec, params: {based: user, hidden: 500}}
      - {method: "U-CF-NADE, 1 layer", scores: {rmse: "0.772"}, source: Zheng et al. 2016, algorithm: cf-nade, params: {based: user, layers: 1, factors: 50, hidden: 500, shared: true, ordinal: 1.0}}
      - {method: "U-CF-NADE, 2 layers", scores: {rmse: "0.771"}, source: Zheng et al. 2016, algorithm: cf-nade, params: {based: user, layers: 2, factors: 50, hidden: 500, shared: true, ordinal: 1.0}}
      - {method: SMA, scores: {rmse: "0.7682"}, source: Li et al. 2016, caveats: [its authors' code selects on the test set], algorithm: sma, params: {rank: 200, subsets: 3}}
      - {method: MRMA (reconstruction), scores: {rmse: "0.7634"}, source: Li et al. 2017, caveats: [second-hand, we could not confirm its ranks], algorithm: mrma, min_params: {epochs: 1}}
      - {method: ABCF-style, scores: {rmse: "0.766"}, source: Fu et al. 2018, caveats: [second-hand, its split and size are not known to us], algorithm: abcf}
      - {method: "BPMF, rank 300", scores: {rmse: "0.8197"}, source: Li et al. 2016, algorithm: bpmf, params: {rank: 300, noise_precision: 2.0}}

  - edition: movielens-10m
    protocol: *ten_fold
    is_leaderboard: true
    results:
      - {method: "Biased MF, rank 512", scores: {rmse: "0.7720"}, source: "Rendle, Zhang and Koren 2019", caveats: [second-hand], algorithm: biased-mf, params: {rank: 512, solver: sgd}}
      - {method: "Bayesian MF, rank 512", scores: {rmse: "0.7633"}, source: "Rendle, Zhang and Koren 2019", caveats: [second-hand]}
      - {method: Bayesian SVD++, scores: {rmse: "0.7563"}, source: "Rendle, Zhang and Koren 2019", caveats: [second-hand, knows the test pairs]}
      - {method: Bayesian timeSVD++, scores: {rmse: "0.7523"}, source: "Rendle, Zhang and Koren 2019", caveats: [second-hand, uses timestamps, knows the test pairs]}
      - {method: Bayesian timeSVD++ flipped, scores: {rmse: "0.7485"}, source: "Rendle, Zhang and Koren 2019", caveats: [second-hand, uses timestamps, knows the test pairs]}

  - edition: movielens-1m
    protocol: *random
    results:
      - {method: Biased MF, scores: {rmse: "0.845"}, source: Sedhain et al. 2015, caveats: [its rank and solver are not stated], algorithm: biased-mf}
      - {method: "Funk SVD, rank 20", scores: {rmse: "0.8647"}, source: Lee et al. 2013, algorithm: funk-svd, params: {rank: 20, solver: sgd}}
      - {method: PMF, scores: {rmse: "0.883"}, source: Dziugaite and Roy 2015, caveats: [second-hand, its rank is not known to us], algorithm: pmf, params: {logistic: false, adaptive: false, solver: sgd}}
      - {method: LLORMA, scores: {rmse: "0.8333"}, source: Lee et al. 2013, caveats: [its authors' code selects on the test set], algorithm: llorma, params: {rank: 20, anchors: 50}}
      - {method: I-AutoRec, scores: {rmse: "0.831"}, source: Sedhain et al. 2015, algorithm: autorec, params: {based: item, hidden: 500}}
      - {method: U-AutoRec, scores: {rmse: "0.874"}, source: Sedhain et al. 2015, algorithm: autorec, params: {based: user, hidden: 500}}
      - {method: "I-CF-NADE, 1 layer", scores: {rmse: "0.830"}, source: Zheng et al. 2016, algorithm: cf-nade, params: {based: item, layers: 1, factors: null, hidden: 500, shared: true, ordinal: 1.0}}
      - {method: "I-CF-NADE, 2 layers", scores: {rmse: "0.829"}, source: Zheng et al. 2016, algorithm: cf-nade, params: {based: item, layers: 2, factors: null, hidden: 500, shared: true, ordinal: 1.0}}
      - {method: "U-CF-NADE, 1 layer", scores: {rmse: "0.850"}, source: Zheng et al. 2016, algorithm: cf-nade, params: {based: user, layers: 1, factors: null, hidden: 500, shared: true, ordinal: 1.0}}
      - {method: "U-CF-NADE, 2 layers", scores: {rmse: "0.845"}, source: Zheng et al. 2016, algorithm: cf-nade, params: {based: user, layers: 2, factors: null, hidden: 500, shared: true, ordinal: 1.0}}
      - {method: ABCF-style, scores: {rmse: "0.836"}, source: Fu et al. 2018, caveats: [second-hand, its split and size are not known to us], algorithm: abcf}

  - edition: netflix
    protocol: *random
    results:
      - {method: Biased MF, scores: {rmse: "0.844"}, source: Sedhain et al. 2015, caveats: [its rank and solver are not stated], algorithm: biased-mf}
      - {method: "Funk SVD, rank 20", scores: {rmse: "0.8742"}, source: Lee et al. 2013, algorithm: funk-svd, params: {rank: 20, solver: sgd}}
      - {method: LLORMA, scores: {rmse: "0.8337"}, source: Lee et al. 2013, caveats: [its authors' code selects on the test set], algorithm: llorma, params: {rank: 20, anchors: 50}}
      - {method: I-AutoRec, scores: {rmse: "0.823"}, source: Sedhain et al. 2015, algorithm: autorec, params: {based: item, hidden: 500}}
      - {method: "U-CF-NADE, 1 layer", scores: {rmse: "0.804"}, source: Zheng et al. 2016, algorithm: cf-nade, params: {based: user, layers: 1, factors: 50, hidden: 500, shared: true, ordinal: 1.0}}
      - {method: "U-CF-NADE, 2 layers", scores: {rmse: "0.803"}, source: Zheng et al. 2016, algorithm: cf-nade, params: {based: user, layers: 2, factors: 50, hidden: 500, shared: true, ordinal: 1.0}}
      - {method: SMA, scores: {rmse: "0.8036"}, source: Li et al. 2016, caveats: [its authors' code selects on the test set], algorithm: sma, params: {rank: 200, subsets: 3}}
      - {method: MRMA (reconstruction), scores: {rmse: "0.7973"}, source: Li et al. 2017, caveats: [second-hand, we could not confirm its ranks], algorithm: mrma, min_params: {epochs: 1}}
      - {method: ABCF-style, scores: {rmse: "0.795"}, source: Fu et al. 2018, caveats: [second-hand, its split and size are not known to us], algorithm: abcf}
      - {method: "BPMF, rank 300", scores: {rmse: "0.8421"}, source: Li et al. 2016, algorithm: bpmf, params: {rank: 300, noise_precision: 2.0}}

  - edition: netflix
    protocol: *official
    is_leaderboard: true
    results:
      - {method: "SoftImpute, rank 95", scores: {rmse: "0.9497"}, source: "Mazumder, Hastie and Tibshirani 2010", caveats: [unverified, approximate]}
      - {method: Cinematch, scores: {rmse: "0.9474"}, source: The Netflix Prize, caveats: [unverified]}
      - {method: "PMF, rank 10, strong regularization", scores: {rmse: "0.9430"}, source: Salakhutdinov and Mnih 2007, caveats: &probe_epoch [its epoch was chosen on the test set]}
      - {method: "PMF, rank 10, weak regularization", scores: {rmse: "0.9253"}, source: Salakhutdinov and Mnih 2007, caveats: *probe_epoch}
      - {method: "Adaptive PMF, rank 10", scores: {rmse: "0.9197"}, source: Salakhutdinov and Mnih 2007, caveats: *probe_epoch, algorithm: pmf, params: {adaptive: true, logistic: true, rank: 10}}
      - {method: "Constrained PMF, rank 30", scores: {rmse: "0.9016"}, source: Salakhutdinov and Mnih 2007}
    other_test_sets_note: >-
      Our runs are scored on the probe. The quiz and test sets are two other sets of recent ratings, which Netflix withheld,
      and a method scored on them may also train on the probe. These results are therefore not ranked with ours.
    other_test_sets:
      quiz:
        - {method: Cinematch, scores: {rmse: "0.9514"}, source: "Koren, Bell and Volinsky 2009"}
        - {method: "Biased MF, rank 200", scores: {rmse: "0.9009"}, source: Koren 2008}
        - {method: "ALS-WR, rank 1000", scores: {rmse: "0.8985"}, source: Zhou et al. 2008}
        - {method: "BPMF, rank 300", scores: {rmse: "0.8954"}, source: Salakhutdinov and Mnih 2008, caveats: [unverified]}
        - {method: "SVD++, rank 200", scores: {rmse: "0.8911"}, source: Koren 2008}
        - {method: "timeSVD++, rank 200", scores: {rmse: "0.8799"}, source: Koren 2009, caveats: [uses timestamps]}
        - {method: BellKor's Pragmatic Chaos, scores: {rmse: "0.8554"}, source: Mackey 2011, caveats: &prize [second-hand, uses timestamps]}
        - {method: The Ensemble, scores: {rmse: "0.8553"}, source: Mackey 2011, caveats: *prize}
      test:
        - {method: BellKor's Pragmatic Chaos, scores: {rmse: "0.8567"}, source: Mackey 2011, caveats: *prize}

  # Table 2 of the Divide-Factor-Combine paper. Its times are the slowest block plus the combination.
  - edition: movielens-10m
    protocol: *any_random
    results:
      - {method: APG, scores: {rmse: "0.8005"}, seconds: 552.3, source: &mackey "Mackey, Talwalkar and Jordan 2015", caveats: &holdout [the paper's hold-out fraction is not stated], algorithm: apg}
      - {method: "Partition, 4 parts", scores: {rmse: "0.8146"}, seconds: 146.2, source: *mackey, caveats: *holdout, algorithm: dfc, params: {method: partition, parts: 4, base: {name: apg}}}
      - {method: "Partition, 10 parts", scores: {rmse: "0.8461"}, seconds: 56.0, source: *mackey, caveats: *holdout, algorithm: dfc, params: {method: partition, parts: 10, base: {name: apg}}}
      - {method: "Nys, 4 parts", scores: {rmse: "0.8449"}, seconds: 141.9, source: *mackey, caveats: *holdout, algorithm: dfc, params: {method: nys, ensemble: false, parts: 4, base: {name: apg}}}
      - {method: "Nys, 10 parts", scores: {rmse: "0.8776"}, seconds: 82.5, source: *mackey, caveats: *holdout, algorithm: dfc, params: {method: nys, ensemble: false, parts: 10, base: {name: apg}}}
      - {method: "Nys-Ens, 4 parts", scores: {rmse: "0.8085"}, seconds: 153.5, source: *mackey, caveats: *holdout, algorithm: dfc, params: {method: nys, ensemble: true, parts: 4, base: {name: apg}}}
      - {method: "Nys-Ens, 10 parts", scores: {rmse: "0.8328"}, seconds: 96.2, source: *mackey, caveats: *holdout, algorithm: dfc, params: {method: nys, ensemble: true, parts: 10, base: {name: apg}}}
      - {method: "Proj, 4 parts", scores: {rmse: "0.8061"}, seconds: 146.3, source: *mackey, caveats: *holdout, algorithm: dfc, params: {method: proj, ensemble: false, parts: 4, base: {name: apg}}}
      - {method: "Proj, 10 parts", scores: {rmse: "0.8270"}, seconds: 56.0, source: *mackey, caveats: *holdout, algorithm: dfc, params: {method: proj, ensemble: false, parts: 10, base: {name: apg}}}
      - {method: "Proj-Ens, 4 parts", scores: {rmse: "0.7944"}, seconds: 146.3, source: *mackey, caveats: *holdout, algorithm: dfc, params: {method: proj, ensemble: true, parts: 4, base: {name: apg}}}
      - {method: "Proj-Ens, 10 parts", scores: {rmse: "0.8117"}, seconds: 56.0, source: *mackey, caveats: *holdout, algorithm: dfc, params: {method: proj, ensemble: true, parts: 10, base: {name: apg}}}
      - {method: "RP, 4 parts", scores: {rmse: "0.8027"}, seconds: 147.4, source: *mackey, caveats: *holdout, algorithm: dfc, params: {method: rp, ensemble: false, parts: 4, base: {name: apg}}}
      - {method: "RP, 10 parts", scores: {rmse: "0.8074"}, seconds: 56.2, source: *mackey, caveats: *holdout, algorithm: dfc, params: {method: rp, ensemble: false, parts: 10, base: {name: apg}}}

  - edition: netflix
    protocol: *any_random
    results:
      - {method: APG, scores: {rmse: "0.8433"}, seconds: 4775.4, source: *mackey, caveats: *holdout, algorithm: apg}
      - {method: "Partition, 4 parts", scores: {rmse: "0.8451"}, seconds: 1274.6, source: *mackey, caveats: *holdout, algorithm: dfc, params: {method: partition, parts: 4, base: {name: apg}}}
      - {method: "Partition, 10 parts", scores: {rmse: "0.8491"}, seconds: 548.0, source: *mackey, caveats: *holdout, algorithm: dfc, params: {method: partition, parts: 10, base: {name: apg}}}
      - {method: "Nys, 4 parts", scores: {rmse: "0.8832"}, seconds: 1541.2, source: *mackey, caveats: *holdout, algorithm: dfc, params: {method: nys, ensemble: false, parts: 4, base: {name: apg}}}
      - {method: "Nys, 10 parts", scores: {rmse: "0.9228"}, seconds: 797.4, source: *mackey, caveats: *holdout, algorithm: dfc, params: {method: nys, ensemble: false, parts: 10, base: {name: apg}}}
      - {method: "Nys-Ens, 4 parts", scores: {rmse: "0.8486"}, seconds: 1661.2, source: *mackey, caveats: *holdout, algorithm: dfc, params: {method: nys, ensemble: true, parts: 4, base: {name: apg}}}
      - {method: "Nys-Ens, 10 parts", scores: {rmse: "0.8613"}, seconds: 909.8, source: *mackey, caveats: *holdout, algorithm: dfc, params: {method: nys, ensemble: true, parts: 10, base: {name: apg}}}
      - {method: "Proj, 4 parts", scores: {rmse: "0.8436"}, seconds: 1274.8, source: *mackey, caveats: *holdout, algorithm: dfc, params: {method: proj, ensemble: false, parts: 4, base: {name: apg}}}
      - {method: "Proj, 10 parts", scores: {rmse: "0.8486"}, seconds: 548.1, source: *mackey, caveats: *holdout, algorithm: dfc, params: {method: proj, ensemble: false, parts: 10, base: {name: apg}}}
      - {method: "Proj-Ens, 4 parts", scores: {rmse: "0.8411"}, seconds: 1274.8, source: *mackey, caveats: *holdout, algorithm: dfc, params: {method: proj, ensemble: true, parts: 4, base: {name: apg}}}
      - {method: "Proj-Ens, 10 parts", scores: {rmse: "0.8434"}, seconds: 548.1, source: *mackey, caveats: *holdout, algorithm: dfc, params: {method: proj, ensemble: true, parts: 10, base: {name: apg}}}
      - {method: "RP, 4 parts", scores: {rmse: "0.8438"}, seconds: 1283.6, source: *mackey, caveats: *holdout, algorithm: dfc, params: {method: rp, ensemble: false, parts: 4, base: {name: apg}}}
      - {method: "RP, 10 parts", scores: {rmse: "0.8448"}, seconds: 550.1, source: *mackey, caveats: *holdout, algorithm: dfc, params: {method: rp, ensemble: false, parts: 10, base: {name: apg}}}

  - edition: gowalla
    protocol: *official_lists
    is_leaderboard: true
    results:
      - {method: BPR-MF, scores: {recall@20: "0.1627", ndcg@20: "0.1378"}, source: The BARS leaderboard, caveats: [second-hand, its rank is not known to us], algorithm: bpr}
      - {method: Item-kNN, scores: {recall@20: "0.1570", ndcg@20: "0.1214"}, source: The BARS leaderboard, caveats: [second-hand], algorithm: item-knn}
      - {method: EASE, scores: {recall@20: "0.1765", ndcg@20: "0.1467"}, source: The BARS leaderboard, caveats: [second-hand, its regularization was chosen on the test set], algorithm: ease}
      - {method: LightGCN, scores: {recall@20: "0.1820", ndcg@20: "0.1547"}, source: The BARS leaderboard, caveats: [second-hand]}
      - {method: UltraGCN, scores: {recall@20: "0.1862", ndcg@20: "0.1580"}, source: The BARS leaderboard, caveats: [second-hand]}
      - {method: SimpleX, scores: {recall@20: "0.1872", ndcg@20: "0.1557"}, source: The BARS leaderboard, caveats: [second-hand]}
      - {method: GF-CF, scores: {recall@20: "0.1849", ndcg@20: "0.1518"}, source: The BARS leaderboard, caveats: [second-hand]}
      - {method: BSPM-EM, scores: {recall@20: "0.1920", ndcg@20: "0.1597"}, source: Choi et al. 2023, caveats: [second-hand]}
      - {method: NESCL, scores: {recall@20: "0.1917", ndcg@20: "0.1617"}, source: Sun et al. 2023, caveats: [second-hand]}
      - {method: ChebyCF, scores: {recall@20: "0.1941", ndcg@20: "0.1616"}, source: "Kim et al. 2025, with their code"}

  - edition: ncf-ml-1m
    protocol: *official_lists
    is_leaderboard: true
    results:
      - {method: Popularity, scores: {sampled_hit_rate@10: "0.4533", sampled_ndcg@10: "0.2542"}, source: Ferrari Dacrema et al. 2021, algorithm: popularity}
      - {method: BPR-MF, scores: {sampled_hit_rate@10: "0.6305", sampled_ndcg@10: "0.3730"}, source: Ferrari Dacrema et al. 2021, caveats: [its rank is not known to us], algorithm: bpr}
      - {method: RP3beta, scores: {sampled_hit_rate@10: "0.6758", sampled_ndcg@10: "0.4011"}, source: Ferrari Dacrema et al. 2021}
      - {method: PureSVD, scores: {sampled_hit_rate@10: "0.6937", sampled_ndcg@10: "0.4303"}, source: Ferrari Dacrema et al. 2021}
      - {method: NeuMF, scores: {sampled_hit_rate@10: "0.7093", sampled_ndcg@10: "0.4349"}, source: Ferrari Dacrema et al. 2021}
      - {method: SLIM, scores: {sampled_hit_rate@10: "0.7162", sampled_ndcg@10: "0.4468"}, source: Ferrari Dacrema et al. 2021}
      - {method: EASE, scores: {sampled_hit_rate@10: "0.7192", sampled_ndcg@10: "0.4494"}, source: Ferrari Dacrema et al. 2021, algorithm: ease}
      - {method: "iALS, rank 64", scores: {sampled_hit_rate@10: "0.722", sampled_ndcg@10: "0.445"}, source: Rendle et al. 2022, algorithm: ials, params: {rank: 64, power: 1}}
      - {method: "iALS, rank 192", scores: {sampled_hit_rate@10: "0.730", sampled_ndcg@10: "0.453"}, source: Rendle et al. 2022, caveats: [second-hand], algorithm: ials, params: {rank: 192, power: 1}}

  - edition: yelp2018
    protocol: *official_lists
    is_leaderboard: true
    results:
      - {method: BPR-MF, scores: {recall@20: "0.0576", ndcg@20: "0.0468"}, source: The BARS leaderboard, caveats: [second-hand, its rank is not known to us], algorithm: bpr}
      - {method: Item-kNN, scores: {recall@20: "0.0639", ndcg@20: "0.0531"}, source: The BARS leaderboard, caveats: [second-hand], algorithm: item-knn}
      - {method: EASE, scores: {recall@20: "0.0657", ndcg@20: "0.0552"}, source: The BARS leaderboard, caveats: [second-hand, its regularization was chosen on the test set], algorithm: ease}
      - {method: LightGCN, scores: {recall@20: "0.0653", ndcg@20: "0.0532"}, source: The BARS leaderboard, caveats: [second-hand]}
      - {method: UltraGCN, scores: {recall@20: "0.0683", ndcg@20: "0.0561"}, source: The BARS leaderboard, caveats: [second-hand]}
      - {method: SimpleX, scores: {recall@20: "0.0701", ndcg@20: "0.0575"}, source: The BARS leaderboard, caveats: [second-hand]}
      - {method: GF-CF, scores: {recall@20: "0.0697", ndcg@20: "0.0571"}, source: The BARS leaderboard, caveats: [second-hand]}
      - {method: BSPM-EM, scores: {recall@20: "0.0720", ndcg@20: "0.0593"}, source: Choi et al. 2023, caveats: [second-hand]}
      - {method: NESCL, scores: {recall@20: "0.0743", ndcg@20: "0.0611"}, source: Sun et al. 2023, caveats: [second-hand]}
      - {method: EGCF, scores: {recall@20: "0.0748", ndcg@20: "0.0617"}, source: The run logs in its authors' code, caveats: [its epoch was chosen on the test set]}

  - edition: netflix
    protocol: {name: held-out users, task: ranking, filters: {threshold: 4, user_core: 5}, split: {method: held-out-users, users: 40000, excluded_users: 40000, history: 0.8}}
    is_leaderboard: true
    results:
      - {method: Mult-VAE, scores: {capped_recall@20: "0.351", capped_recall@50: "0.444", ndcg@100: "0.386"}, source: A public summary, caveats: &sample [second-hand, its test users are another random sample]}
      - {method: RecVAE, scores: {capped_recall@20: "0.361", capped_recall@50: "0.452", ndcg@100: "0.394"}, source: A public summary, caveats: *sample}
      - {method: EASE, scores: {capped_recall@20: "0.362", capped_recall@50: "0.445", ndcg@100: "0.393"}, source: A public summary, caveats: *sample, algorithm: ease}
      - {method: VASP, scores: {capped_recall@20: "0.372", capped_recall@50: "0.457", ndcg@100: "0.406"}, source: A public summary, caveats: *sample}
      - {method: H+Vamp Gated, scores: {capped_recall@20: "0.377", capped_recall@50: "0.463", ndcg@100: "0.409"}, source: A public summary, caveats: *sample}

  - edition: movielens-20m
    protocol: {name: held-out users, task: ranking, filters: {threshold: 4, user_core: 5}, split: {method: held-out-users, users: 10000, excluded_users: 10000, history: 0.8}}
    is_leaderboard: true
    results:
      - {method: Popularity, scores: {capped_recall@20: "0.162", capped_recall@50: "0.235", ndcg@100: "0.191"}, source: A public summary, caveats: *sample, algorithm: popularity}
      - {method: EASE, scores: {capped_recall@20: "0.391", capped_recall@50: "0.521", ndcg@100: "0.420"}, source: A public summary, caveats: *sample, algorithm: ease}
      - {method: "iALS, rank 2048", scores: {capped_recall@20: "0.395", capped_recall@50: "0.532", ndcg@100: "0.425"}, source: Rendle et al. 2022, caveats: *sample, algorithm: ials, params: {rank: 2048, power: 1}}
      - {method: Mult-VAE, scores: {capped_recall@20: "0.395", capped_recall@50: "0.537", ndcg@100: "0.426"}, source: A public summary, caveats: *sample}
      - {method: H+Vamp Gated, scores: {capped_recall@20: "0.413", capped_recall@50: "0.551", ndcg@100: "0.445"}, source: A public summary, caveats: *sample}
      - {method: RecVAE, scores: {capped_recall@20: "0.414", capped_recall@50: "0.553", ndcg@100: "0.442"}, source: A public summary, caveats: *sample}
      - {method: VASP, scores: {capped_recall@20: "0.414", capped_recall@50: "0.552", ndcg@100: "0.448"}, source: A public summary, caveats: *sample}
