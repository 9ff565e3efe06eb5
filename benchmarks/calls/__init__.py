"""The sweep's other verbs, each on arrays of one kind beside its plainest fast equivalent."""
