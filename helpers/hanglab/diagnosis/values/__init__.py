"""Rules about jobs that finish, and train wrongly. Replicas are each other's reference."""
