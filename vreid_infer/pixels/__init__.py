"""From whatever a caller holds to the pixels that a network takes."""
