site_name: priceprobe
site_description: Find the most profitable price while selling

# A page's address is its file's name, so the built site also opens from a disk.
use_directory_urls: false
exclude_docs: hooks.py
hooks: [docs/hooks.py]
watch: [priceprobe, CHANGELOG.md, CONTRIBUTING.md]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  # The theme's own fonts would come from another host.
  font: false
  icon:
    logo: material/tag-outline
  features: [navigation.sections, navigation.footer, content.code.copy, toc.follow]

extra_css: [style.css]

markdown_extensions:
  - pymdownx.highlight:
      pygments_lang_class: true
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
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_symbol_type_heading: true
            show_source: false
            show_labels: false
            show_attribute_values: false
            members_order: source
            filters: ["!^_"]
            merge_init_into_class: true
            separate_signature: true
            line_length: 110
            docstring_section_style: list

nav:
  - Start:
      - Overview: index.md
      - Your first test: first-test.md
  - Plan:
      - Planning a test: planning.md
      - Simulating: simulating.md
      - The default policy: auto.md
  - Analyse:
      - Analysing a past test: fitting.md
      - Choosing a model: models.md
      - Data files: files.md
  - Run:
      - Running a live test: live.md
      - Catalogs and segments: catalogs.md
      - Baskets: baskets.md
      - Subscriptions: subscriptions.md
      - Limited stock: stock.md
      - Reserve prices: auctions.md
      - First-price floors: floors.md
  - Read the results:
      - Reading a report: reading-a-report.md
      - Deciding when to stop: deciding.md
  - Operate:
      - The service: service.md
      - In production: production.md
      - Storage and refits: storage.md
  - Extend:
      - Your own model: own-models.md
      - Pooling: pooling.md
      - Architecture: architecture.md
  - Reference:
      - Glossary: glossary.md
      - Command line: cli.md
      - Python API: api.md
      - Monotone GP bandits: monotone-gp.md
      - Benchmarks: benchmarks.md
      - Speed: speed.md
      - Reproducing the papers: papers.md
      - Changelog: CHANGELOG.md
      - Contributing: CONTRIBUTING.md
