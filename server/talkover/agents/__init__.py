"""The `Agent` protocol, the default assistant, tools and the interruption policy."""
