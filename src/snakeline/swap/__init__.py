"""Start, stop and measure whole servers for placement, on the cards that they share."""
