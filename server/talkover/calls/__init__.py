"""The life cycle of calls: admission, resumption, persistence, leases and retention."""
