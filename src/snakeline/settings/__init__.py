"""Turn flags, environment and file into checked, frozen settings."""
