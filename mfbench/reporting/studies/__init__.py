"""Reports of parameter grids and studies: measures over repeated runs, plots and checks."""
