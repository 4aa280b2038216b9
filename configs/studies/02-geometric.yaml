# Does AltMinComplete shrink the principal-angle distance geometrically, and what do its parts add?
seed: 2027
datasets:
  - {name: flat, planted: {rows: 200, rank: 5}, grid: {rate: [0.15, 0.3, 0.6]}}
  - {name: scarce, planted: {rows: 200, rank: 5}, grid: {oversampling: [2, 2.5, 3, 4]}}
  - {name: coherent, planted: {rows: 200, rank: 5, coherence: 0.5}, grid: {oversampling: [3, 4, 6, 8]}}
split: {repeats: 30}
curves: all
algorithms:
  - {name: altmin-complete, label: AltMin, told: [rank], params: {epochs: 100}}
  - {name: altmin-complete, label: Random start, told: [rank], params: {epochs: 100, start: random}}
  - {name: altmin-complete, label: No clipping, told: [rank], params: {epochs: 100, clip: null}}
  - {name: altmin-complete, label: Split samples, told: [rank], params: {samples: split, sweeps: 3}}
study:
  claim: AltMinComplete shrinks the principal-angle distance geometrically.
  checks:
    - {says: The log distance is a straight line, measure: straightness, of: {label: AltMin, dataset: flat}, at_least: 0.99}
    - {says: Each sweep shrinks it, measure: contraction, of: {label: AltMin, dataset: flat}, at_most: 0.9}
  also:
    - says: At 60% seen, a sweep keeps the theorem's 1/16
      measure: contraction
      of: {label: AltMin, dataset: flat, rate: 0.6}
      at_most: 0.0625
    - says: The SVD start adds successes when samples are scarce
      measure: success
      of: {label: AltMin, dataset: scarce}
      minus: {label: Random start, dataset: scarce}
      at_least: 0.05
    - says: Clipping adds successes on coherent matrices
      measure: success
      of: {label: AltMin, dataset: coherent}
      minus: {label: No clipping, dataset: coherent}
      at_least: 0.05
    - says: Splitting the samples costs none at 60% seen
      measure: success
      of: {label: Split samples, dataset: flat, rate: 0.6}
      minus: {label: AltMin, dataset: flat, rate: 0.6}
      at_least: -0.2
  plots:
    - {kind: trace, y: subspace_distance, first: 50, only: {dataset: flat}}
    - {kind: sweep, along: oversampling, y: success}
    - {kind: sweep, along: rate, y: contraction, only: {label: AltMin}}
