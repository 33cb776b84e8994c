site_name: phimap
theme:
  name: readthedocs
  highlightjs: false
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
markdown_extensions: [{ toc: { permalink: true } }]
validation: { omitted_files: warn, anchors: warn, unrecognized_links: warn }
nav:
  - index.md
  - Jobs:
      - gp.md
      - time.md
      - maps.md
      - decisions.md
      - sleep.md
      - monitoring.md
  - Guides:
      - rows.md
      - cells.md
      - features.md
      - from-scikit-learn.md
      - mcrbm.md
      - older-codes.md
      - command-line.md
      - tables.md
      - scaling.md
      - examples.md
  - Reference:
      - method.md
      - api.md
      - files.md
      - benchmarks-gp.md
      - benchmarks-mcrbm.md
  - architecture.md
