# Panels with a tenth of their entries held out as blocks or as trailing runs, in both orientations.
# imputation_files.py writes the files. `auto-complete` was designed on California, on every fourth
# day of FTSE, and on other variables of the CPS file. CPS wages and Penn played no part in that.
datasets:
  - name: California blocks
    path: ../data/panels/california.npy
    matrix: {mask: blocks, test: 0.1, repeats: 3}
  - name: California blocks, transposed
    path: ../data/panels/california_transposed.npy
    matrix: {mask: blocks, test: 0.1, repeats: 3, along: columns}
  - name: California trailing
    path: ../data/panels/california.npy
    matrix: {mask: trailing, test: 0.1, repeats: 3}
  - name: California trailing, transposed
    path: ../data/panels/california_transposed.npy
    matrix: {mask: trailing, test: 0.1, repeats: 3, along: columns}
  - name: FTSE blocks
    path: ../data/panels/ftse.npy
    matrix: {mask: blocks, test: 0.1, repeats: 1, length: 60}
  - name: FTSE blocks, transposed
    path: ../data/panels/ftse_transposed.npy
    matrix: {mask: blocks, test: 0.1, repeats: 1, length: 60, along: columns}
  - name: FTSE trailing
    path: ../data/panels/ftse.npy
    matrix: {mask: trailing, test: 0.1, repeats: 1}
  - name: FTSE trailing, transposed
    path: ../data/panels/ftse_transposed.npy
    matrix: {mask: trailing, test: 0.1, repeats: 1, along: columns}
  - name: CPS blocks
    path: ../data/panels/cps.npy
    matrix: {mask: blocks, test: 0.1, repeats: 3}
  - name: CPS blocks, transposed
    path: ../data/panels/cps_transposed.npy
    matrix: {mask: blocks, test: 0.1, repeats: 3, along: columns}
  - name: CPS trailing
    path: ../data/panels/cps.npy
    matrix: {mask: trailing, test: 0.1, repeats: 3}
  - name: CPS trailing, transposed
    path: ../data/panels/cps_transposed.npy
    matrix: {mask: trailing, test: 0.1, repeats: 3, along: columns}
  - name: Penn blocks
    path: ../data/panels/penn.npy
    matrix: {mask: blocks, test: 0.1, repeats: 3}
  - name: Penn blocks, transposed
    path: ../data/panels/penn_transposed.npy
    matrix: {mask: blocks, test: 0.1, repeats: 3, along: columns}
  - name: Penn trailing
    path: ../data/panels/penn.npy
    matrix: {mask: trailing, test: 0.1, repeats: 3}
  - name: Penn trailing, transposed
    path: ../data/panels/penn_transposed.npy
    matrix: {mask: trailing, test: 0.1, repeats: 3, along: columns}
algorithms:
  - {name: auto-complete, label: mfbench}
  - {name: interpolation, label: Interpolation}
  - {name: interpolation, label: Last value, params: {method: last-value}}
  - {name: mc-nnm, label: MC-NNM}
  - {name: mc-nnm, label: 'MC-NNM, standardised', params: {standardise: true}}
