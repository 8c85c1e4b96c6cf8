"""The runners on every machine, and how a batch is shared among them."""
