"""How the named models, small and large, were made. docs/model-card.md gives the commands in order."""
