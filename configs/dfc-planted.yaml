# DFC-Proj-Ens with 10 blocks against the undivided solver, where each block can be recovered.
seed: 2027
datasets:
  - {name: "10000, rank 10, 4%", planted: {rows: 10000, rank: 10, rate: 0.04, noise: 0.1}}
  - {name: "10000, rank 10, 10%", planted: {rows: 10000, rank: 10, rate: 0.1, noise: 0.1}}
  - {name: "20000, rank 20, 4%", planted: {rows: 20000, rank: 20, rate: 0.04, noise: 0.1}}
  - {name: "20000, rank 10, 10%", planted: {rows: 20000, rank: 10, rate: 0.1, noise: 0.1}}
split: {repeats: 1}
algorithms:
  - {name: apg, label: APG, params: &published {truncate: true}}
  - {name: dfc, label: DFC-Proj-Ens, params: {parts: 10, base: {name: apg, params: *published}}, versus: APG}
