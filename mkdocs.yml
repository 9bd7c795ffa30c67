site_name: dxm
site_description: Cross-media retrieval, from a laptop to a cluster
strict: true
use_directory_urls: false  # so that the site also works from a folder
hooks: [scripts/site_hooks.py]
extra_css: [site.css]

theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from another site

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start:
      - About dxm: README.md
      - install.md
      - tutorial.md
  - What you want to do:
      - reproduce.md
      - photographs.md
      - embeddings.md
      - paper.md
      - clusters.md
      - buckets.md
  - Your data:
      - data.md
      - import.md
      - tables.md
      - memory.md
      - extract.md
      - own-encoder.md
  - Collections:
      - search.md
      - serve.md
      - upkeep.md
      - safety.md
  - Methods and figures:
      - methods.md
      - equations.md
      - sparse-coding.md
      - own-method.md
      - evaluation.md
      - slices.md
      - tuning.md
      - benchmark.md
      - protocols.md
      - results.md
      - finding.md
      - performance.md
  - Reference:
      - commands.md
      - python.md
      - formats.md
      - CHANGELOG.md
  - Working on dxm:
      - CONTRIBUTING.md
      - architecture.md
