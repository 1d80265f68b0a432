site_name: jwerm
site_description: How much of the past should your model remember?
site_dir: build/site
exclude_docs: |
  hooks.py
  __pycache__/

theme:
  name: material
  font: false # The site makes no request to a font service.
  features: [navigation.tabs, navigation.indexes, navigation.footer, search.highlight]

extra_css: [site.css]
hooks: [docs/hooks.py]

# Under --strict, each of these fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - admonition
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            # A docstring may describe two arguments in one entry, as in "ridge, anchor: ...".
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            extensions: [docs/hooks.py]
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Guide:
      - guide/first-backtest.md
      - guide/your-table.md
      - guide/many-series.md
      - guide/demand-planning.md
      - guide/day-ahead-load.md
      - guide/going-live.md
      - guide/uncertainty.md
      - guide/models.md
      - guide/grids.md
      - guide/combine.md
      - guide/transfer.md
      - guide/jax.md
  - Glossary: glossary.md
  - Reference:
      - reference/index.md
      - reference/options.md
      - reference/results.md
      - reference/api.md
      - reference/weights.md
      - reference/models.md
      - reference/losses.md
      - reference/classes.md
      - reference/time.md
      - reference/features.md
      - reference/forecast.md
      - reference/forecaster.md
      - reference/saved-state.md
      - reference/command-line.md
      - reference/files.md
      - reference/columns.md
      - reference/outputs.md
      - reference/jax.md
      - reference/engines.md
      - reference/large.md
      - reference/devices.md
      - reference/transfer.md
      - reference/theory.md
      - reference/simulate.md
      - reference/limits.md
  - Algorithms:
      - algorithms/index.md
      - algorithms/mixing.md
      - algorithms/horizons.md
      - algorithms/safeguards.md
      - algorithms/uncertainty.md
      - algorithms/data-checks.md
      - algorithms/fitting.md
      - algorithms/sweeps.md
      - algorithms/transfer.md
  - Evidence:
      - evidence/index.md
      - evidence/benchmarks.md
      - evidence/horizons.md
      - evidence/constrained.md
      - evidence/robust.md
      - evidence/classes.md
      - evidence/rates.md
      - evidence/transfer-results.md
      - evidence/live.md
      - evidence/gpu.md
      - evidence/platforms.md
  - Development:
      - development.md
      - architecture.md
