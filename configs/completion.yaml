# Every completion solver on a planted matrix, with its convergence. Needs no download.
datasets:
  - {name: planted, planted: {rows: 500, rank: 5, oversampling: 8}}
split: {repeats: 3}
curves: true
algorithms:
  - svt
  - apg
  - alm
  - {name: soft-impute, params: {epochs: 1000}}
  - {name: altmin-complete, params: {rank: 5}}
  - {name: gradient-descent, params: {rank: 5}}
  - {name: gauss-newton, params: {rank: 5}}
