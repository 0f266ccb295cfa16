"""Rules about ranks that can't join their job."""
