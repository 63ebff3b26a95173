site_name: convo
site_description: Agents that solve tasks by talking and running code
use_directory_urls: false # so that the built site also opens from a folder

theme:
  name: material
  font: false # no request to a font host
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - admonition
  - mkdocs-click
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 4

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            # Arguments may share a line, as in "ip, port: ...". tests/project/test_docstrings.py checks them.
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            # A subclass of a large public class turns this off, so that each method is listed, and found, once.
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Start:
      - index.md
      - tutorial.md
      - recipes.md
      - glossary.md
      - migrating.md
  - Guides:
      - Agents: [agents.md, running-agents.md, long-conversations.md, guardrails.md, layers.md]
      - Teams: [groups.md, handoffs.md, nested-chats.md, teams.md]
      - Models and code: [models.md, running-code.md, tools.md, built-in-tools.md, mcp.md]
      - Your files: [tables.md, documents.md, retrieval.md, teaching.md]
      - Keeping control: [durable-runs.md, budgets.md, observability.md, evaluation.md]
      - Ways to run it: [command-line.md, notebooks.md, web-apps.md, service.md, web-page.md, cluster.md]
  - Reference:
      - reference/agents.md
      - reference/groups.md
      - reference/models.md
      - reference/code.md
      - reference/tools.md
      - reference/durable-runs.md
      - reference/events.md
      - reference/knowledge.md
      - reference/layers.md
      - reference/teams.md
      - reference/evaluation.md
      - reference/testing.md
      - reference/compatibility.md
      - reference/commands.md
  - About:
      - extras-and-limits.md
      - performance.md
      - tested.md
      - architecture.md
