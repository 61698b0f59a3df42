site_name: automata
site_description: Infer the smallest finite model that explains your traces.
strict: true
theme:
  name: readthedocs
validation:
  anchors: warn
  omitted_files: warn
nav:
  - Start here: index.md
  - Installing: installing.md
  - Main uses:
      - Passive automata learning: inference.md
      - Diagrams: pictures.md
      - Automata and equivalence: models.md
      - Property-based testing: testing.md
  - More guides:
      - Active automata learning: experiments.md
      - Regular languages: languages.md
      - Model checking: properties.md
      - Log monitoring: monitoring.md
      - Extraction from neural networks: networks.md
      - Language models: language-models.md
      - HMMs and probabilistic automata: stochastic.md
      - Sequence labelling: tagging.md
      - Planning and reinforcement learning: control.md
      - Time series: sensors.md
  - Coming from other libraries: switching.md
  - File formats and limits: files.md
  - Command-line interface: command.md
  - API reference:
      - automata: reference/index.md
      - automata.active: reference/active.md
      - automata.control: reference/control.md
      - automata.data: reference/data.md
      - automata.draw: reference/draw.md
      - automata.merging: reference/merging.md
      - automata.migrations: reference/migrations.md
      - automata.monitoring: reference/monitoring.md
      - automata.neural: reference/neural.md
      - automata.properties: reference/properties.md
      - automata.search: reference/search.md
      - automata.series: reference/series.md
      - automata.stochastic: reference/stochastic.md
      - automata.tagging: reference/tagging.md
      - automata.tagging.graphs: reference/tagging.graphs.md
      - automata.testing: reference/testing.md
      - automata.worlds: reference/worlds.md
  - Benchmarks:
      - Overview: benchmarks/index.md
      - Regular languages: benchmarks/languages.md
      - Passive learning: benchmarks/inference.md
      - Active learning: benchmarks/active-learning.md
      - Equivalence and conformance: benchmarks/equivalence.md
      - Time series: benchmarks/sensors.md
      - Monitoring: benchmarks/monitoring.md
      - Properties: benchmarks/properties.md
      - Control: benchmarks/control.md
      - Networks: benchmarks/networks.md
      - Language models: benchmarks/language-models.md
      - Stochastic models: benchmarks/stochastic.md
      - Tagging: benchmarks/tagging.md
      - Reading files: benchmarks/files.md
      - Log templates: benchmarks/templates.md
  - Terminology: terminology.md
  - Bibliography: bibliography.md
  - Architecture: architecture.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            # Types stand in the signatures, and some parameters share one description.
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }
            show_source: false
            show_root_toc_entry: false
            inherited_members: true
            # A class describes its attributes in its own docstring.
            show_if_no_docstring: true
            extensions: [griffe_inherited_docstrings]
            heading_level: 2
            # Private names, and methods that only other packages of the library call.
            filters:
              - "!^_"
              - "!^(build_machine|classify_batch|classify_codes|compute_coordinates|compute_state_keys)$"
              - "!^(contains_all|encode_model|find_counterexample|forced_ends|from_json|from_options)$"
              - "!^(from_used_symbols|get_direct_codes|get_specified|graph_of|mealy_table|moves_by_step)$"
              - "!^(prepare|recoded|require_disjoint|run_batch|run_codes|steps_for|to_json|unroll_tree)$"
