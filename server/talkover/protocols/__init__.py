"""Protocol adapters translate between a wire format and a call session."""
