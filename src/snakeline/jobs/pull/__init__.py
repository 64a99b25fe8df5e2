"""Workers that ask for their jobs, as RunPod's SDK does."""
