# The hooks run the tools of .venv, so they have the versions that CI has. CONTRIBUTING.md says how to set them up.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types_or: [python, markdown]
      - id: import-linter
        name: import-linter
        entry: .venv/bin/lint-imports
        language: system
        files: ^(src/.*\.py|pyproject\.toml)$
        pass_filenames: false
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        files: (\.py|^pyproject\.toml)$
        pass_filenames: false
      - id: manual-and-lock
        name: links, references and lock file
        entry: .venv/bin/pytest -q tests/unit/test_manual.py tests/unit/test_references.py tests/unit/test_lock_file.py
        language: system
        files: (\.md$|^src/|^docs/|^pyproject\.toml$|^requirements\.lock$)
        pass_filenames: false
