"""The assistant mode: a conversation with the server's own agent."""
