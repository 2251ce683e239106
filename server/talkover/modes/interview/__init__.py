"""The interview mode: a scripted interviewer, invitations, and studies of the answers."""
