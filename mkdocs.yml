site_name: standoff
site_description: How small a change flips this prediction?

# The site asks nothing of the network: no web fonts, and no repo_url, whose stars the theme fetches.
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
use_directory_urls: false  # so that site/index.html opens from the disk
exclude_docs: "*.py"

# Only what a Git host draws too.
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

# Under --strict, each warning fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: README.md
  - Guide:
      - guide/getting-started.md
      - guide/results.md
      - guide/inspect.md
      - guide/threats.md
      - guide/credit.md
      - guide/recourse.md
      - guide/fairness.md
      - guide/regression.md
      - guide/sign-off.md
      - guide/gate.md
      - guide/report.md
      - guide/networks.md
      - guide/spam.md
      - guide/black-boxes.md
      - guide/hugging-face.md
      - guide/smoothing.md
      - guide/hardening.md
      - guide/poisoning.md
      - guide/long-runs.md
      - guide/glossary.md
  - Reference:
      - reference/python.md
      - reference/inspect.md
      - reference/groups.md
      - reference/alternatives.md
      - reference/rules.md
      - reference/smoothing.md
      - reference/studies.md
      - reference/command-line.md
      - reference/files.md
      - reference/json.md
      - reference/report.md
      - reference/models.md
      - reference/pipelines.md
      - reference/limits.md
  - Methods:
      - methods/neighbours.md
      - methods/neighbour-metrics.md
      - methods/linear.md
      - methods/trees.md
      - methods/networks.md
      - methods/compositions.md
      - methods/rules.md
      - methods/text.md
      - methods/black-boxes.md
      - methods/smoothing.md
      - methods/studies.md
      - methods/rounding.md
  - benchmarks.md
  - Development:
      - extending.md
      - code-map.md
      - contributing.md
