"""From a spec and its folders to an upload."""
