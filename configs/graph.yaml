# A cycle of 36 variables with two hidden ones. Needs the `tune` extra.
datasets: [{graph: {samples: 4000}}]
split: {repeats: 3, validation: 0.2}
algorithms:
  - {name: lvgm, label: Graphical lasso, params: {hidden: false}, tune: {trials: 12, ranges: {sparsity: {low: 0.002, high: 0.2, log: true}}}}
  - {name: lvgm, label: With hidden variables, tune: {trials: 25}}
  - {name: lvgm, label: "With hidden variables, set for the graph", params: {sparsity: 0.06, penalty: 0.3}}
