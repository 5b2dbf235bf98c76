site_name: pyrelfac
site_description: Person-specific reliability, from lavaan-like syntax

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: {icon: material/weather-night, name: Use dark colours}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: {icon: material/weather-sunny, name: Use light colours}

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  # Renders the notebooks' stored outputs, and executes nothing.
  - mkdocs-jupyter:
      notebook_dirs: {examples: examples}
      include: ["*.ipynb"]
      no_prompt: true
      cache: false
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

validation:
  anchors: warn
  omitted_files: warn

nav:
  - Start:
      - index.md
      - lavaan.md
      - model.md
  - Course:
      - teaching.md
      - examples/1_alpha_to_omega.ipynb
      - examples/2_lavaan_to_word.ipynb
      - examples/3_the_papers_examples.ipynb
      - examples/4_likert_questionnaire.ipynb
      - examples/5_invariance.ipynb
      - examples/6_rmu.ipynb
      - examples/7_extending_in_pymc.ipynb
      - examples/8_two_level.ipynb
  - Analyse a scale:
      - omega.md
      - plots.md
      - structure.md
      - groups.md
      - two_level.md
  - Analyse trials:
      - rmu.md
      - mixed.md
  - Check a model:
      - convergence.md
      - checking.md
      - comparing.md
      - lookalikes.md
      - priors.md
  - Plan and publish:
      - planning.md
      - reporting.md
      - saving.md
      - citing.md
  - Reference:
      - syntax.md
      - data.md
      - pymc.md
      - api.md
      - limits.md
  - The package:
      - sampler.md
      - validation.md
      - speed.md
      - development.md
