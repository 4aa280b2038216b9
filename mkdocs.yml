site_name: mfbench
site_dir: build/site
strict: true
theme: {name: readthedocs, highlightjs: false}
hooks: [docs/tools/mkdocs_hooks.py]
exclude_docs: tools/
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}
nav:
  - index.md
  - User guide:
      - guide/models.md
      - guide/data.md
      - guide/datasets.md
      - guide/splits.md
      - guide/ranking.md
      - guide/cold-start.md
      - guide/complete.md
      - guide/decompose.md
      - guide/configs.md
      - guide/reports.md
      - guide/studies.md
      - guide/workers.md
      - guide/plugins.md
      - guide/surprise.md
  - Methods:
      - methods/rating.md
      - methods/bayesian.md
      - methods/ranking.md
      - methods/completion.md
      - methods/robust-pca.md
      - methods/video.md
      - methods/documents.md
      - methods/graphical-models.md
      - methods/subspaces.md
  - Benchmark results:
      - benchmarks/ratings.md
      - benchmarks/ranking.md
      - benchmarks/matrices.md
      - benchmarks/findings.md
      - benchmarks/performance.md
      - benchmarks/test-sets.md
  - Reference:
      - reference/commands.md
      - reference/config.md
      - reference/algorithms.md
      - reference/python.md
      - reference/records.md
  - Contributor's guide:
      - contributing/architecture.md
      - contributing/extending.md
      - contributing/development.md
