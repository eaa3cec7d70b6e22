"""Graph passes: each takes valid IR to valid IR. `pipeline` lists them in order."""
