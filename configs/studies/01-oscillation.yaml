# Does gradient descent oscillate where alternating minimisation does not?
seed: 2027
datasets:
  - {name: planted, planted: {rows: 200, rank: 5, rate: 0.3}}
split: {repeats: 20}
algorithms:
  - {name: altmin-complete, label: AltMin, told: [rank]}
  - name: gradient-descent
    label: GD
    told: [rank]
    params: {epochs: 300, backtrack: false, balance: 0, row_penalty: 0}
    grid: {step: [0.25, 0.5, 0.75, 0.9, 1.0, 1.2]}
  - name: gradient-descent
    label: GD with backtracking
    told: [rank]
    params: {epochs: 300, balance: 0, row_penalty: 0}
    grid: {step: [0.25, 0.5, 0.75, 0.9, 1.0, 1.2]}
study:
  claim: Gradient descent oscillates where alternating minimisation does not.
  checks:
    - {says: AltMin's error does not rise, measure: rises, of: {label: AltMin}, at_most: 0}
    - {says: GD's rises at the default step of 0.5, measure: rises, of: {label: GD, step: 0.5}, at_least: 1}
  also:
    - {says: GD's rises at a step of 1, measure: rises, of: {label: GD, step: 1.0}, at_least: 1}
    - says: Backtracking cures that
      measure: success
      of: {label: GD with backtracking, step: [1.0, 1.2]}
      at_least: 0.8
  plots:
    - {kind: trace, y: train_rmse, first: 120, only: {label: [AltMin, GD]}}
    - {kind: sweep, along: step, y: success}
    - {kind: sweep, along: step, y: rises}
