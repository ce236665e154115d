"""Reading Python source: syntax, patterns, scopes and names."""
