# Can coherent matrices be completed, and how coherent is MovieLens?
seed: 2027
datasets:
  - {name: corner, planted: {rows: 50, rank: 1, corner: true, repeats: 400}, grid: &rates {rate: [0.1, 0.3, 0.5, 0.7, 0.9]}}
  - {name: random rank 1, planted: {rows: 50, rank: 1, repeats: 40}, grid: *rates}
  - name: power law
    planted: {rows: 100, rank: 3, rate: 0.35, repeats: 30}
    grid: {coherence: [0, 0.1, 0.2, 0.3, 0.4, 0.6, 0.9]}
  - movielens-1m
split: {repeats: 3}
algorithms:
  - {name: apg, label: Nuclear norm, params: {epochs: 400}, datasets: [corner, random rank 1, power law]}
  - {name: altmin-complete, label: AltMin, told: [rank], params: {epochs: 200}, datasets: [power law]}
  - {name: altmin-complete, label: Fitted factors, grid: {rank: [2, 5, 10, 20]}, datasets: [movielens-1m]}
study:
  claim: Coherent matrices cannot be completed.
  checks:
    - says: At 30% seen, the corner is recovered about 30% of the time
      measure: success
      of: {dataset: corner, rate: 0.3}
      at_least: 0.2
      at_most: 0.4
    - {says: At 90% seen it is still missed at times, measure: success, of: {dataset: corner, rate: 0.9}, at_most: 0.97}
    - {says: A random matrix is recovered at 50%, measure: success, of: {dataset: random rank 1, rate: 0.5}, at_least: 0.85}
    - says: Coherence costs the nuclear norm its successes
      measure: success
      of: {label: Nuclear norm, coherence: 0}
      minus: {label: Nuclear norm, coherence: 0.9}
      at_least: 0.5
  also:
    - {says: It costs AltMin too, measure: success, of: {label: AltMin, coherence: 0}, minus: {label: AltMin, coherence: 0.9}, at_least: 0.5}
    - {says: MovieLens's users are incoherent at rank 10, measure: user_incoherence, of: {rank: 10}, at_most: 10}
    - {says: So are its items, measure: item_incoherence, of: {rank: 10}, at_most: 10}
  plots:
    - {kind: sweep, along: rate, y: success}
    - {kind: sweep, along: coherence, x: incoherence, y: success, title: "Success against incoherence, marked with the power law's exponent"}
    - {kind: sweep, along: rank, y: item_incoherence}
