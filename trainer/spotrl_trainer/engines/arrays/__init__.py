"""The engine that trains on plain arrays.

It keeps RLlib's settings, its RLModule as the owner of the weights, its losses and its export, and
replaces what lies between them. With small networks the time goes to dispatch and not to
arithmetic, so gradients are derived by hand. The tests hold each update to RLlib's own.
"""
