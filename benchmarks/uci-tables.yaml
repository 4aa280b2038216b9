# 22 UCI tables with a fifth of their entries held out, at random and depending on observed values.
# imputation_files.py writes the files: at most 1,000 rows of each table, in a shuffled order.
# To limit their cost, the forests have 50 trees and run 3 rounds; `miss-forest` defaults to 100 and 5.
datasets:
  # `auto-complete` was designed on these: every second table in alphabetical order.
  - {name: airfoil random, path: ../data/uci/airfoil.npy, matrix: &random {standardise: true, repeats: 1}}
  - {name: airfoil dependent, path: ../data/uci/airfoil.npy, matrix: &dependent {standardise: true, repeats: 1, mask: observed-values}}
  - {name: blood random, path: ../data/uci/blood.npy, matrix: *random}
  - {name: blood dependent, path: ../data/uci/blood.npy, matrix: *dependent}
  - {name: compression random, path: ../data/uci/compression.npy, matrix: *random}
  - {name: compression dependent, path: ../data/uci/compression.npy, matrix: *dependent}
  - {name: drug random, path: ../data/uci/drug.npy, matrix: *random}
  - {name: drug dependent, path: ../data/uci/drug.npy, matrix: *dependent}
  - {name: ionosphere random, path: ../data/uci/ionosphere.npy, matrix: *random}
  - {name: ionosphere dependent, path: ../data/uci/ionosphere.npy, matrix: *dependent}
  - {name: libras random, path: ../data/uci/libras.npy, matrix: *random}
  - {name: libras dependent, path: ../data/uci/libras.npy, matrix: *dependent}
  - {name: parkinsons random, path: ../data/uci/parkinsons.npy, matrix: *random}
  - {name: parkinsons dependent, path: ../data/uci/parkinsons.npy, matrix: *dependent}
  - {name: review random, path: ../data/uci/review.npy, matrix: *random}
  - {name: review dependent, path: ../data/uci/review.npy, matrix: *dependent}
  - {name: sonar random, path: ../data/uci/sonar.npy, matrix: *random}
  - {name: sonar dependent, path: ../data/uci/sonar.npy, matrix: *dependent}
  - {name: wine random, path: ../data/uci/wine.npy, matrix: *random}
  - {name: wine dependent, path: ../data/uci/wine.npy, matrix: *dependent}
  - {name: yacht random, path: ../data/uci/yacht.npy, matrix: *random}
  - {name: yacht dependent, path: ../data/uci/yacht.npy, matrix: *dependent}
  # These played no part in its design.
  - {name: bike random, path: ../data/uci/bike.npy, matrix: *random}
  - {name: bike dependent, path: ../data/uci/bike.npy, matrix: *dependent}
  - {name: climate random, path: ../data/uci/climate.npy, matrix: *random}
  - {name: climate dependent, path: ../data/uci/climate.npy, matrix: *dependent}
  - {name: credit random, path: ../data/uci/credit.npy, matrix: *random}
  - {name: credit dependent, path: ../data/uci/credit.npy, matrix: *dependent}
  - {name: health random, path: ../data/uci/health.npy, matrix: *random}
  - {name: health dependent, path: ../data/uci/health.npy, matrix: *dependent}
  - {name: letter random, path: ../data/uci/letter.npy, matrix: *random}
  - {name: letter dependent, path: ../data/uci/letter.npy, matrix: *dependent}
  - {name: obesity random, path: ../data/uci/obesity.npy, matrix: *random}
  - {name: obesity dependent, path: ../data/uci/obesity.npy, matrix: *dependent}
  - {name: raisin random, path: ../data/uci/raisin.npy, matrix: *random}
  - {name: raisin dependent, path: ../data/uci/raisin.npy, matrix: *dependent}
  - {name: slump random, path: ../data/uci/slump.npy, matrix: *random}
  - {name: slump dependent, path: ../data/uci/slump.npy, matrix: *dependent}
  - {name: spam random, path: ../data/uci/spam.npy, matrix: *random}
  - {name: spam dependent, path: ../data/uci/spam.npy, matrix: *dependent}
  - {name: wine_white random, path: ../data/uci/wine_white.npy, matrix: *random}
  - {name: wine_white dependent, path: ../data/uci/wine_white.npy, matrix: *dependent}
  - {name: yeast random, path: ../data/uci/yeast.npy, matrix: *random}
  - {name: yeast dependent, path: ../data/uci/yeast.npy, matrix: *dependent}
algorithms:
  - {name: auto-complete, label: mfbench, versus: MissForest}
  - {name: miss-forest, label: MissForest, params: {trees: 50, epochs: 3}}
  - {name: miss-forest, label: Extra trees, params: {forest: extra-trees, trees: 50, epochs: 3}}
  - {name: iterative-imputer, label: IterativeImputer}
