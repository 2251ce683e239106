title: Onboarding feedback
intro: Thanks for making time. I have five questions about getting started, and there are no wrong answers.
max_follow_ups: 1
thinking_seconds: 15
questions:
  - text: What were you hoping to get done when you signed up?
    goal: The need that brought them here
  - text: How did setting things up go for you?
    goal: Their first impression, and the steps that they remember
    max_follow_ups: 2
  - text: Where did you get stuck or confused, if anywhere?
    goal: The points of friction, and how they got past them
    max_follow_ups: 2
  - text: When did it first feel useful?
    goal: The moment of first value
  - text: If you could change one thing about getting started, what would it be?
    goal: Their most wanted improvement
    thinking_seconds: 25
