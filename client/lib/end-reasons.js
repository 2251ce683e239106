/** User-facing messages by the `reason` of `conversation:ended`. @type {Record<string, string>} */
export const END_REASON_MESSAGES = {
  idle: "It was quiet for a while.",
  goodbye: "You said goodbye.",
  too_long: "It reached the longest that a call may be.",
  deleted: "The conversation was deleted.",
  revoked: "Your access was withdrawn, so the call has ended.",
  superseded: "It went on somewhere else.",
};
