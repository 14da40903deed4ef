"""One small reader for each container or vendor. Each gives `Contents`, or the `HitFile` of a hit list."""
