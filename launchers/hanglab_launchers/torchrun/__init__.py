"""One node of a torchrun job."""
