# Real tables with a fifth of their cells held out, from the files that table_files.py writes.
# The linear models of `auto-complete` were designed on wine, diabetes, digits and Jester, with other cells held out.
# Breast cancer, FTSE and Yale B played no part in that.
datasets:
  - {name: Wine, path: ../data/tables/wine.npy, matrix: &small {standardise: true, repeats: 5}}
  - {name: Diabetes, path: ../data/tables/diabetes.npy, matrix: *small}
  - {name: Digits, path: ../data/tables/digits.npy, matrix: &large {standardise: true, repeats: 1}}
  - {name: Jester, path: ../data/tables/jester.npy, matrix: *large}
  - {name: Breast cancer, path: ../data/tables/breast_cancer.npy, matrix: *small}
  - {name: FTSE returns, path: ../data/tables/ftse.npy, matrix: *large}
  - {name: Yale B in part, path: ../data/tables/yale.npy, matrix: *large}
algorithms:
  - {name: auto-complete, label: mfbench, versus: IterativeImputer}
  - {name: iterative-imputer, label: IterativeImputer}
  - name: apg
    label: SoftImpute, tuned
    params: {form: penalised, tolerance: 0.01, max_rank: 256}
    tune: {trials: 10, ranges: {penalty: {low: 0.5, high: 60, log: true}}}
  - {name: knn-imputer, label: KNNImputer}
