"""`vreid bench`: what each way of serving a model costs on this machine."""
