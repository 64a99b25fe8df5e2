"""The job store in Valkey, which every dispatcher of a group shares."""
