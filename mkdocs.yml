site_name: regx
theme: readthedocs
nav:
  - index.md
  - Fitting:
      - analysis.md
      - fitting.md
      - formulas.md
      - inference.md
      - panels.md
      - covariances.md
      - selection.md
      - tables.md
      - many.md
      - large-data.md
      - translation.md
  - Monte Carlo:
      - verify.md
      - simulation.md
      - resampling.md
      - published-studies.md
  - Figures:
      - speed.md
      - accuracy.md
      - gpu.md
  - reference.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            show_root_heading: true
            show_source: false
