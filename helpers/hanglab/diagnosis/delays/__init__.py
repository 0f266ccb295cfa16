"""Rules about waits that ran long or timed out."""
