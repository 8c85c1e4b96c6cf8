"""Gradients derived by hand, for dense networks, where autograd's dispatch costs more than the
arithmetic. Each class here is an optimisation only: a test holds it to its algorithm's `loss`.
"""
