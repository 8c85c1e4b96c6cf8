"""The local cloud or a stack, as the client reaches it."""
