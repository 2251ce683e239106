"""One call: turn-taking, replies, playback and tool execution, on any transport."""
