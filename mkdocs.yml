site_name: earmetrics
theme: readthedocs
nav:
  - index.md
  - Metrics:
      - audio-bertscore.md
      - cochlea.md
      - distances.md
      - helicality.md
      - token-concentration.md
      - encoding-length.md
      - encoding-throughput.md
  - Using them:
      - training-loops.md
      - comparing.md
      - command-line.md
      - listeners.md
  - Evidence:
      - reproducing.md
      - speed.md
  - architecture.md
  - api.md
markdown_extensions:
  - tables
  - fenced_code
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            docstring_options:
              warn_missing_types: false
