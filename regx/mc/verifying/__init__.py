"""What `verify` compares: exact theory, the tallies of a simulation, and the report of both."""
