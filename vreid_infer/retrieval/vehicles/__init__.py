"""Groups sightings into vehicles, and finds from them which score means "no match"."""
