# The manual as a site. `.ci/docs` builds it.
site_name: gstage
site_dir: build-site/html
use_directory_urls: false # so that it can be read from the disk
strict: true
exclude_docs: |
  /man/
  /site/
hooks: [docs/site/hooks.py]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: mkdocs
  highlightjs: false # it would be fetched from another site; Pygments does the work here

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [client/python]
          options:
            allow_inspection: false # the source is enough, so nothing has to be built
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Home: README.md
  - Tutorial: tutorial.md
  - Using it:
      - building.md
      - running.md
      - configuration.md
      - deployment.md
      - troubleshooting.md
      - promises.md
      - blocks.md
      - gpus.md
      - gpu-decoder.md
      - compression.md
      - disk.md
      - recordings.md
      - statistics.md
      - viewing.md
      - meshes.md
      - steering.md
      - workers.md
      - files.md
      - vtkhdf.md
      - adios2.md
      - performance.md
      - CHANGELOG.md
  - Languages:
      - c-api.md
      - reference/c.md
      - python.md
      - reference/python.md
      - xarray.md
      - dask.md
      - fortran.md
      - kokkos.md
  - Inside:
      - glossary.md
      - architecture.md
      - states.md
      - protocol.md
      - encoding.md
      - cuda-encoder.md
      - recording-format.md
      - CONTRIBUTING.md
