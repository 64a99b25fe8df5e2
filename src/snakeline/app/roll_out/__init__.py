"""Replace one pool's workers with those of a new revision, or else go back to the old."""
