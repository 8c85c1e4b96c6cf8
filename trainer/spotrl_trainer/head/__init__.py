"""A package, since `multiprocessing` runs any other main module again in what it spawns."""
