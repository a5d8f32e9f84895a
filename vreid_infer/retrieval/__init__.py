"""Finding and scoring matches among vectors."""
