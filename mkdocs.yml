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
  - credit.md
  - report.md
  - gate.md
  - long-runs.md
  - models.md
  - python.md
  - command-line.md
  - files.md
  - text.md
  - trees.md
  - networks.md
  - black-boxes.md
  - studies.md
  - neighbours.md
  - linear.md
  - rounding.md
  - benchmarks.md
  - Development:
      - extending.md
      - code-map.md
      - contributing.md
