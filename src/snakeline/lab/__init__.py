"""Work offline: replay workloads through the scheduler and its rivals, on virtual time."""
