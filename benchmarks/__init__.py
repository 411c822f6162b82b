"""The experiments behind docs/results.md. README.md in this folder says how to run them."""
