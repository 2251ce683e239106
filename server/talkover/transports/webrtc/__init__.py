"""The WebRTC transport."""
