"""Local models: the `ModelServer` protocol, its worker process, downloads and conversion."""
