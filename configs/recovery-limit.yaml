# Recovery from 1.5 times the degrees of freedom, in the set-up of Kümmerle and Verdun (2021).
seed: 2027
datasets:
  - {name: planted, planted: {rows: 1000, rank: 5, condition: 10, oversampling: 1.5}}
split: {repeats: 15}
algorithms:
  - {name: gauss-newton, label: Gauss-Newton, params: {rank: 5}}
  - {name: altmin-complete, label: AltMin, params: {rank: 5, epochs: 100}}
