"""A package, since `multiprocessing` runs any other main module again in each runner."""
