"""A learner's folder of labs, and their progress."""
