# The rating table of Mackey, Talwalkar and Jordan (2015) on Netflix.
# Each block works out its own penalty. The rank cap binds, as it does in any quick run on ratings.
seed: 2027
datasets: [netflix]
split: {method: random, test: 0.1, repeats: 1}
baseline: APG
algorithms:
  - {name: apg, label: APG, params: &capped {max_rank: 29, tolerance: 0.05}}
  - {name: dfc, label: Partition, params: {method: partition, base: &base {name: apg, params: *capped}}, grid: &parts {parts: [4, 10]}, versus: APG}
  - {name: dfc, label: Nys, params: {method: nys, ensemble: false, base: *base}, grid: *parts, versus: APG}
  - {name: dfc, label: Nys-Ens, params: {method: nys, ensemble: true, base: *base}, grid: *parts, versus: APG}
  - {name: dfc, label: Proj, params: {method: proj, ensemble: false, base: *base}, grid: *parts, versus: APG}
  - {name: dfc, label: Proj-Ens, params: {method: proj, ensemble: true, base: *base}, grid: *parts, versus: APG}
  - {name: dfc, label: RP, params: {method: rp, ensemble: false, base: *base}, grid: *parts, versus: APG}
  - {name: dfc, label: RP-Ens, params: {method: rp, ensemble: true, base: *base}, grid: *parts, versus: APG}
