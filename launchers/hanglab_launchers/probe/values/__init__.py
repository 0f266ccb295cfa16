"""Records fingerprints of a rank's weights, gradients and batches, so that replicas can be compared.

It makes no collective, draws no random number and changes no tensor.
"""
