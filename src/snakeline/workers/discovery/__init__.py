"""Follow a name that stands for a changing set of workers."""
