"""`talkover loadtest`: a load generator that places real calls and measures the received audio."""
