site_name: Sagacity
site_description: Event-sourced aggregates, sagas and workflows for Python
strict: true
use_directory_urls: false  # The site can then be read from files, with no server.
theme:
  name: readthedocs
hooks: [docs/site.py]
exclude_docs: |
  site.py
  __pycache__/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - toc:
      permalink: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            show_attribute_values: false
            separate_signature: true
            show_signature_annotations: true
            merge_init_into_class: true
            members_order: source
            inherited_members: true
            filters: ["!^_"]
nav:
  - index.md
  - Start: [concepts.md, tutorial.md, poker.md]
  - Model a domain: [aggregates.md, sagas.md, process-managers.md, projectors.md]
  - Workflows: [workflows.md, steps.md, controlling-runs.md, streams.md, cron.md]
  - Join an application: [database.md, sqlalchemy.md, django.md]
  - Store data: [values.md, evolution.md, personal-data.md, from-eventsourcing.md]
  - Test: [testing.md]
  - Operate: [supervision.md, cli.md, console.md, observability.md, configuration.md, scaling.md]
  - Look up: [reference.md, run-events.md, guarantees.md, store-format.md, benchmarks.md, changelog.md]
  - Details: [aggregate-details.md, workflow-details.md, step-details.md, database-details.md, simulation-details.md]
  - Work on Sagacity: [contributing.md, architecture.md]
