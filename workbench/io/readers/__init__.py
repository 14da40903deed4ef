"""One small reader for each container or vendor. Each gives `Contents`, or the `Hits` of a hit list."""
