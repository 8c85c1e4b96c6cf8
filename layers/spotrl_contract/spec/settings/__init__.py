"""The keys of a spec's `config`: their types, their defaults, and which engine reads them."""
