"""Keep jobs, run them on the scheduler's slots, and speak RunPod's protocol."""
