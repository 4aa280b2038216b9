# Does alternating minimisation need log(1/ε) steps, and the nuclear norm more?
seed: 2027
datasets:
  - {name: planted, planted: {rows: 200, rank: 3, oversampling: 8}}
split: {repeats: 20}
curves: all
algorithms:
  - {name: altmin-complete, label: AltMin, told: [rank]}
  - {name: apg, label: APG, params: &tight {tolerance: 1e-8, epochs: 1000}}
  - {name: alm, label: ALM, params: *tight}
  - {name: svt, label: SVT, params: *tight}
  - {name: soft-impute, label: SoftImpute, params: *tight}
study:
  claim: Alternating minimisation needs log(1/ε) steps, and the nuclear norm more.
  success: 1e-6
  checks:
    - {says: AltMin converges geometrically, measure: straightness, of: {label: AltMin}, at_least: 0.99}
    - {says: APG needs twice its steps, measure: steps_to_success, of: {label: APG}, over: {label: AltMin}, at_least: 2}
    - {says: So does ALM, measure: steps_to_success, of: {label: ALM}, over: {label: AltMin}, at_least: 2}
  also:
    - {says: APG needs twice its time, measure: seconds_to_success, of: {label: APG}, over: {label: AltMin}, at_least: 2}
    - {says: APG converges geometrically too, measure: straightness, of: {label: APG}, at_least: 0.95}
  plots:
    - {kind: trace, y: relative_error, first: 400}
